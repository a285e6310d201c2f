"""Ctrl-C, SIGTERM and SIGUSR2, held back while there is training to save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# Slurm sends SIGUSR2 ahead of a time limit, and SIGTERM to preempt or cancel.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


class Interrupted(KeyboardInterrupt):
    """A signal asked the command to stop. Like Ctrl-C, it passes every `except Exception`."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


@dataclass
class _State:
    received: int = 0
    holds: int = 0


_state = _State()  # A signal is sent to the whole process, so this is global too.


def received() -> int:
    """The first signal that has arrived, or 0."""
    return _state.received


@contextmanager
def handled() -> Iterator[None]:
    """Turns the signals into `Interrupted`, raised at once unless they are `held`."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # A shell's background job ignores Ctrl-C, and must go on doing so.
    heeded = [s for s in SIGNALS if s != signal.SIGINT or signal.getsignal(s) != signal.SIG_IGN]
    previous = {number: signal.signal(number, _note) for number in heeded}
    try:
        yield
    finally:
        _state.received = 0
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def held() -> Iterator[None]:
    """Signals are only noted, for code that asks for them. A second Ctrl-C still stops it."""
    _state.holds += 1
    try:
        yield
    finally:
        _state.holds -= 1


def _note(number: int, _: object) -> None:
    earlier, _state.received = _state.received, _state.received or number
    if (not earlier and not _state.holds) or earlier == number == signal.SIGINT:
        raise Interrupted(number)
