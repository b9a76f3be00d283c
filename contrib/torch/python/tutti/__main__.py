"""usage: python -m tutti COMMAND...

Runs COMMAND, and the processes that it starts, with Tutti in place of NCCL:

    python -m tutti torchrun --nproc-per-node 8 train.py
"""

import os
import signal
import sys
from pathlib import Path

DROP_IN = Path(__file__).resolve().parent / "nccl" / "libnccl.so.2"


def main(command: list[str]) -> None:
    if not command or command[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if command else sys.stderr)
        sys.exit(0 if command else 2)
    if not DROP_IN.exists():
        sys.exit(
            "tutti: this package has no libnccl.so.2; build it where nvcc and nccl.h are found"
        )
    # The loader would split the path there, warn, and run the program on the real NCCL.
    if any(each in str(DROP_IN) for each in " :"):
        sys.exit(f"tutti: LD_PRELOAD cannot hold {DROP_IN}, whose path has a space or a colon")
    preloads = f"{DROP_IN} {os.environ.get('LD_PRELOAD', '')}".strip()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, os.environ | {"LD_PRELOAD": preloads})
    except OSError as error:
        print(f"tutti: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(sys.argv[1:])
