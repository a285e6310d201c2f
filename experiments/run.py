"""The command: `python -m experiments.run`, `uat-jax` or `scripts/run`."""

import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from .system import interrupts, outcome


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 if every run finished, 1 if something failed, 2 for bad input."""

    def command() -> int:
        from .commands.cli import dispatch  # here, so that a broken dependency is reported as one

        return dispatch(list(sys.argv[1:] if arguments is None else arguments))

    error_file = os.environ.pop(outcome.ERROR_FILE, None)
    try:
        with interrupts.handled():
            return outcome.exit_status(command, Path(error_file) if error_file else None)
    except KeyboardInterrupt as stop:
        print("\ninterrupted. The same command goes on from here.", file=sys.stderr)
        return 128 + (stop.number if isinstance(stop, interrupts.Interrupted) else signal.SIGINT)


if __name__ == "__main__":
    sys.exit(main())
