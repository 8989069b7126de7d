"""`netlap bundle`."""

from __future__ import annotations

from typing import Annotated

import typer

from netlap.cli.console import print_table, say
from netlap.cli.options import PRECISION_HELP, InputOptions


def bundle(
    models: Annotated[
        list[str],
        typer.Argument(metavar="MODEL...", help="Zoo names, zoo groups or model files.", show_default=False),
    ],
    target: Annotated[
        str, typer.Option(metavar="NAME", help="aarch64, armv7, riscv64 or x86_64.", show_default=False)
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder.", show_default=False)],
    options: InputOptions,
    precision: Annotated[str | None, typer.Option(metavar="fp32,int8", help=PRECISION_HELP)] = None,
    memory: Annotated[
        int | None,
        typer.Option(metavar="MB", min=1, help="What the device can spare for weights and activations."),
    ] = None,
    library: Annotated[
        bool, typer.Option("--library", help="Write a C library instead of netlap-run.")
    ] = False,
) -> None:
    """Compile networks for a device that has no Python."""
    from dataclasses import asdict, replace

    from netlap.measure.planning.sweep import make_sweep
    from netlap.standalone.bundles import write_bundle
    from netlap.text import user_path
    from netlap_engine import UsageError
    from netlap_engine.internal import bundle as engine
    from netlap_engine.internal import nearest

    if target not in engine.TARGETS:
        raise UsageError(f"unknown target {target!r}{nearest(target, engine.TARGETS)}")
    chosen = replace(engine.TARGETS[target], memory=memory * 1e6) if memory else engine.TARGETS[target]
    sweep = make_sweep(
        {"models": models, "precision": precision, **{k: v or None for k, v in asdict(options).items()}}
    )
    write_bundle(sweep, chosen, folder := user_path(out), library, say)
    sizes = {path.name: path.stat().st_size for path in sorted(folder.iterdir())}
    rows = [*sizes.items(), ("in all", sum(sizes.values()))]
    print_table(["file", "MB"], [(name, f"{size / 1e6:,.1f}") for name, size in rows], right=["MB"])
