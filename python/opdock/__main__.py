"""The `opdock` command."""

import os
import signal
import sys

from opdock import _native, _pytorch


def main() -> int:
    """Runs the command with this process's arguments, and returns its exit status."""
    arguments = sys.argv[1:]
    interpreter = [sys.executable, *sys.orig_argv[1 : len(sys.orig_argv) - len(arguments)]]
    if _native.runtime() != "opdock" and not os.environ.get("OPDOCK_RUNTIME"):
        # The command shares its process with nobody, and some of it needs opdock's own runtime.
        environment = {**os.environ, "OPDOCK_RUNTIME": "opdock"}
        os.execve(sys.executable, interpreter + arguments, environment)
    _pytorch.choose(may_use_real=False)
    # No Python code runs until the command ends, so Python's handler would never be reached.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(interpreter, arguments)


if __name__ == "__main__":
    sys.exit(main())
