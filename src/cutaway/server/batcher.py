"""The thread that runs one model's scheduler, with generations that come and go between its steps."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from cutaway.server.scheduling import FairLock, TimeAccount
from cutaway.tasks.generation.generate import Generation
from cutaway.tasks.generation.scheduler import Scheduler
from cutaway.tasks.runner import Runner

# A prompt goes in as fast in chunks of this size as in larger ones, which would hold up the streams.
# It is also the most rows of logits that scoring a prompt holds.
_STEP_TOKENS = 128
_KEPT_CACHES = 8
# Seconds. Waking the event loop and the client for each token of a fast model would slow it down.
_STREAM_INTERVAL = 0.03


class Submission:
    """The generations of one request."""

    def __init__(
        self, generations: Sequence[Generation], notify: Callable[[], object], follows: bool
    ) -> None:
        """`notify` is called, on the batcher's thread, as one ends; or if it `follows`, as they go."""
        self.generations = generations
        self.notify = notify
        self.follows = follows
        self.cancelled = False
        self.told_at = -math.inf


class Batcher:
    def __init__(self, runner: Runner, lock: FairLock, cache_bytes: int) -> None:
        self.scheduler = Scheduler(runner, cache_bytes, _STEP_TOKENS, _KEPT_CACHES)
        self.steps = 0
        self.cache_bytes = 0  # as of the latest step, for other threads to read
        self._lock, self._account = lock, TimeAccount()
        self._changed = threading.Condition()  # guards the two below
        self._waiting = deque[tuple[Generation, Submission]]()
        self._closed = False
        self._running: dict[Generation, Submission] = {}
        self._thread = threading.Thread(target=self._work, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, order: Submission) -> None:
        with self._changed:
            self._waiting.extend((one, order) for one in order.generations if not one.over)
            self._changed.notify()

    def cancel(self, order: Submission) -> None:
        """No step that starts after this has any of its generations."""
        with self._changed:
            order.cancelled = True
            self._waiting = deque(entry for entry in self._waiting if entry[1] is not order)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while self._wait_for_work():
            with self._lock.take(self._account):
                self._admit()
                if self._running:
                    self._step()
                self.cache_bytes = self.scheduler.reserved * self.scheduler.token_bytes

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._running or self._waiting)
            return not self._closed

    def _admit(self) -> None:
        with self._changed:
            for generation, order in [*self._running.items()]:
                if order.cancelled:
                    self.scheduler.remove(generation)
                    del self._running[generation]
            while self._waiting and self.scheduler.has_room(self._waiting[0][0]):
                generation, order = self._waiting.popleft()
                self.scheduler.add(generation)
                self._running[generation] = order

    def _step(self) -> None:
        try:
            self.scheduler.step()
        except Exception as error:  # such as a lack of memory; the thread must outlive it
            for generation in [*self.scheduler.running]:
                generation.failure = error
                self.scheduler.remove(generation)
        self.steps += 1
        now = time.monotonic()
        told = {
            order
            for one, order in self._running.items()
            if one.over or (order.follows and one.pieces and now - order.told_at >= _STREAM_INTERVAL)
        }
        self._running = {one: order for one, order in self._running.items() if not one.over}
        for order in told:
            order.told_at = now
            order.notify()
