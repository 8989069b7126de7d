"""The manual's pages, read as GitHub renders them."""

import functools
import re
import shlex
from collections import Counter

from markdown_it import MarkdownIt

from tests.bench.harness import CHECKOUT

PAGES = ["README.md", "results/README.md", *sorted(f"docs/{p.name}" for p in CHECKOUT.glob("docs/*.md"))]


@functools.cache
def tokens(page):
    """Block tokens, each followed by those inside it."""
    blocks = MarkdownIt().enable("table").parse((CHECKOUT / page).read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def links(page):
    targets = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    found, seen = set(), Counter()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def inline_code(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]


def shell_commands(page):
    """Each simple command of the page's shell blocks, as words, without the variables set in front of it."""
    commands = []
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        commands.append([])
        for word in shlex.split(line, comments=True):
            if word in ("&&", "&"):
                commands.append([])
            elif commands[-1] or not re.match(r"[A-Z_]+=", word):
                commands[-1].append(word)
    return [words for words in commands if words]
