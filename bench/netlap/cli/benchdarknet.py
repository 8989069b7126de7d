"""The `benchdarknet` command: the original's arguments and output, on netlap's engine and harness."""

import sys
from collections.abc import Sequence

from netlap.cli.benchdarknet_arguments import parse
from netlap.cli.console import EXIT_FAILED, friendly_errors

USAGE = """\
usage: benchdarknet [LOOPS] [THREADS] [POWERSAVE] [GPU] [COOLING] [param=FILE shape=[W,H,C],...]

Times the zoo's 22 Darknet networks, or one model, and prints min, max and avg in milliseconds.

  LOOPS      timed runs of each network (default 4)
  THREADS    default: one for each CPU that taskset, cgroups and POWERSAVE allow
  POWERSAVE  0 all cores (default), 1 the little ones, 2 the big ones
  GPU        -1 the CPU (default), or N for vulkan:N of `netlap devices`
  COOLING    1 pauses 10 s before each network; 0 (default) and -1 do not
  param=     a model file, or a name or group of `netlap zoo`
  shape=     the size of each of its inputs, such as shape=[224,224,3]

`netlap run` sweeps settings, saves the results and compares them.
"""


def main(words: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if words is None else words
    with friendly_errors():
        if "-h" in words or "--help" in words:
            print(USAGE, end="", file=sys.stderr)
            return
        arguments = parse(words)
        from netlap.cli.benchdarknet_list import run_list

        if not run_list(arguments):
            sys.exit(EXIT_FAILED)
