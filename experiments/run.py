"""The command: `python -m experiments.run`, `uat-jax` or `scripts/run`."""

import os
import signal
import sys
from collections.abc import Sequence

from .errors import InputError
from .system import dependencies, interrupts


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status: 0 if every run finished, 1 if something failed, 2 for bad input."""
    try:
        with interrupts.handled():
            from .commands.cli import dispatch  # here, so that a broken dependency is caught below

            return dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt as stop:
        print("\ninterrupted. The same command goes on from here.", file=sys.stderr)
        return 128 + getattr(stop, "number", signal.SIGINT)
    except Exception as error:
        broken = dependencies.diagnosis(error)
        is_bug = not broken and not isinstance(error, InputError | OSError)
        if is_bug or os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        print(f"error: {broken or error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) and not broken else 1


if __name__ == "__main__":
    sys.exit(main())
