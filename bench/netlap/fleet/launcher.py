"""Run as a script by its path: `python launcher.py MODULE [ARGUMENT...]` is `python -m MODULE`, except that

- modules are found where the controller finds them, whatever the current folder holds and the PATH lacks;
- it ends with the controller, even one that is killed, and takes its children along.
"""

import contextlib
import json
import os
import runpy
import signal
import sys

SEARCH_PATH = "NETLAP_FLEET_SEARCH_PATH"


def end_family(pid: int) -> None:
    """Ansible's workers have sessions of their own, so a signal to its process group misses them."""
    import psutil

    with contextlib.suppress(psutil.Error):
        head = psutil.Process(pid)
        for process in [*head.children(recursive=True), head]:
            with contextlib.suppress(psutil.Error):
                process.kill()


def _calm_ansible() -> None:
    """At 1 ms, waiting takes 15% of a CPU. The setting has no variable, and ansible.cfg is the user's."""
    from ansible import constants

    constants.DEFAULT_INTERNAL_POLL_INTERVAL = max(constants.DEFAULT_INTERNAL_POLL_INTERVAL, 0.025)


def main() -> None:
    sys.path[:] = json.loads(os.environ[SEARCH_PATH])
    signal.signal(signal.SIGHUP, lambda *_: end_family(os.getpid()))  # ansible-runner's terminal has closed
    del sys.argv[0]
    if sys.argv[0] == "ansible.cli.playbook":
        _calm_ansible()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
