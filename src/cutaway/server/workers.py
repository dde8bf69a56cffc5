"""The threads that do a request's work, other than generation, so that the event loop stays free."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from cutaway.server.scheduling import FairLock, TimeAccount

Result = TypeVar("Result")


class WorkerPool:
    """A thread pool with a lane for each size of work, so that small work never waits behind large."""

    def __init__(self, name: str, lanes: Mapping[float, int]) -> None:
        """`lanes` maps the largest size that each lane takes, in ascending order, to its threads."""
        self._lanes = {largest: ThreadPoolExecutor(threads, name) for largest, threads in lanes.items()}

    def submit(self, work: Callable[[], Result], size: int) -> "Future[Result]":
        return next(lane for largest, lane in self._lanes.items() if size <= largest).submit(work)

    def close(self) -> None:
        for lane in self._lanes.values():
            lane.shutdown(cancel_futures=True)


class JobSteps:
    """Makes each step of a job wait for the engine's lock.

    A job's thread sets `job.cancelled` to an Event. Once that is set, the job's next step raises.
    """

    def __init__(self, lock: FairLock) -> None:
        self.job = threading.local()
        self._lock, self._account = lock, TimeAccount()

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock.take(self._account):
            if self.job.cancelled.is_set():
                raise CancelledError
            yield
