"""The `netlap` command.

Each command is a function in a module of its own, which imports NumPy, the engine and anything else that
is slow inside that function: `netlap --help` loads every one of these modules.
"""

from collections.abc import Sequence
from typing import Annotated

import typer

from netlap.cli import (
    ab,
    bundle,
    compare,
    convert,
    devices,
    import_logs,
    info,
    pictures,
    profile,
    quantize,
    report,
    run,
    verify,
    zoo,
)
from netlap.cli.console import friendly_errors
from netlap.cli.groups import with_groups

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help: quick to start, and brackets in users' text stay text
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command()(with_groups(run.run))
app.command()(with_groups(ab.ab))
app.command()(with_groups(profile.profile))
app.command()(report.report)
app.command()(with_groups(compare.compare))
app.command("import")(import_logs.import_logs)
app.command()(devices.devices)
app.command()(zoo.zoo)
app.command()(with_groups(info.info))
app.command()(with_groups(convert.convert))
app.command()(with_groups(bundle.bundle))
app.command()(with_groups(quantize.quantize))
app.command()(with_groups(verify.verify))
app.command()(with_groups(pictures.classify))
app.command()(with_groups(pictures.detect))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"netlap {version('netlap')}")
        raise typer.Exit


@app.callback()
def _netlap(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn how fast a neural network runs on this device."""


def main(arguments: Sequence[str] | None = None) -> None:
    with friendly_errors():
        app(args=arguments, prog_name="netlap")
