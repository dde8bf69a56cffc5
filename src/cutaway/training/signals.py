"""Ctrl-C and SIGTERM, held back until the run has saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Stopped(BaseException):
    """The run was told to stop by this signal."""

    def __init__(self, number: int) -> None:
        self.number = number


@dataclass
class Signals:
    received: int = 0  # the number of the latest signal, or 0


@contextmanager
def held_signals() -> Iterator[Signals]:
    """Notes signals instead of acting on them, except for a second Ctrl-C. It needs the main thread."""
    signals = Signals()

    def note(number: int, frame: object) -> None:
        if signals.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        signals.received = number

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def passing_on_signals() -> Iterator[None]:
    """Raises a signal that was held back, once the run has saved, so that it has its usual effect."""
    try:
        yield
    except Stopped as stop:
        signal.raise_signal(stop.number)
        raise KeyboardInterrupt from None
