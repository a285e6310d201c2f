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

    # threadpoolctl cannot limit Apple's BLAS, which reads this variable when it starts.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    error_file = os.environ.pop(outcome.ERROR_FILE, None)
    with interrupts.handled():
        try:
            return outcome.exit_status(command, Path(error_file) if error_file else None)
        except KeyboardInterrupt as stop:
            number = stop.number if isinstance(stop, interrupts.Interrupted) else signal.SIGINT
            with interrupts.held():  # A closed terminal often sends its signal twice.
                print("\ninterrupted. The same command goes on from here.", file=sys.stderr)
            return 128 + number


if __name__ == "__main__":
    sys.exit(main())
