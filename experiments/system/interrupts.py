"""Ctrl-C, SIGHUP, SIGTERM and SIGUSR2, held back while there is training to save."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from typing import Any, TextIO

# Slurm sends SIGUSR2 ahead of a time limit, and SIGTERM to preempt or cancel.
SIGNALS = (signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGUSR2)
# A shell's background job ignores Ctrl-C, and nohup a closed terminal. They must go on doing so.
_MAY_STAY_IGNORED = (signal.SIGINT, signal.SIGHUP)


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
    ignored = {s for s in _MAY_STAY_IGNORED if signal.getsignal(s) == signal.SIG_IGN}
    previous = {number: signal.signal(number, _note) for number in SIGNALS if number not in ignored}
    try:
        with redirect_stdout(_guarded(sys.stdout)), redirect_stderr(_guarded(sys.stderr)):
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


def _guarded(stream: TextIO | None) -> Any:
    return stream and _Output(stream)


class _Output:
    """A stream that may lose its reader. A print that fails must not cost the checkpoint."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_closed():
            self._stream.flush()

    @contextmanager
    def _discarding_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EPIPE):  # a closed terminal, a closed pipe
                raise
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)
            if error.errno == errno.EPIPE:  # A terminal sends this itself.
                signal.raise_signal(signal.SIGHUP)
