"""The command itself, as `sluice` or `python -m sluice`."""

import os
import signal
import subprocess
import sys

from sluice._process import binary, environment


def main() -> None:
    command = [binary(), *sys.argv[1:]]
    if sys.platform == "win32":
        # Windows cannot replace a process. The command gets Ctrl-C too, and needs time to save.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execvpe(command[0], command, environment())


if __name__ == "__main__":
    main()
