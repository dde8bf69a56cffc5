"""Sharing the engine's time fairly. It runs one step at a time, and a step cannot be interrupted."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(eq=False)
class TimeAccount:
    seconds: float = 0.0


class FairLock:
    """Whoever has had the least time goes next, so one long step buys the others many short ones."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[tuple[TimeAccount, int]] = []  # with the thread, in order of arrival
        self._taken = False
        self._clock = 0.0  # what the latest to start a turn had had

    @contextmanager
    def take(self, account: TimeAccount) -> Iterator[None]:
        ticket = account, threading.get_ident()
        with self._changed:
            account.seconds = max(account.seconds, self._clock)  # idling earns nothing
            self._waiting.append(ticket)
            while self._taken or min(self._waiting, key=lambda one: one[0].seconds) != ticket:
                self._changed.wait()
            self._waiting.remove(ticket)
            self._taken, self._clock = True, account.seconds
        start = time.monotonic()
        try:
            yield
        finally:
            with self._changed:
                account.seconds += time.monotonic() - start
                self._taken = False
                self._changed.notify_all()
