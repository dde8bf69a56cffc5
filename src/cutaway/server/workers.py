"""The threads that do a request's work, other than generation, so that the event loop stays free."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from cutaway.backends.protocol import Backend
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


class JobBackend:
    """Wraps a backend, so that each step of a job waits for the engine's lock.

    A job's thread sets `job.cancelled` to an Event. Once that is set, the job's next step raises.
    """

    def __init__(self, backend: Backend, lock: FairLock) -> None:
        self.job = threading.local()
        self._backend = backend
        self._lock, self._account = lock, TimeAccount()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(self._locked, found) if name in ("run", "resume", "profile") else found

    def _locked(self, step: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock.take(self._account):
            if self.job.cancelled.is_set():
                raise CancelledError
            return step(*arguments)
