"""Where the commands start, so that Ctrl-C is quiet while they are still being imported.

`python -m netlap` is for where the `netlap` command is not on the PATH.
"""

import importlib
import sys

_EXIT_INTERRUPTED = 130


def _start(module: str) -> None:
    try:
        importlib.import_module(f"netlap.cli.{module}").main()
    except KeyboardInterrupt:
        sys.exit(_EXIT_INTERRUPTED)


def main() -> None:
    _start("main")


def benchdarknet() -> None:
    _start("benchdarknet")


if __name__ == "__main__":
    main()
