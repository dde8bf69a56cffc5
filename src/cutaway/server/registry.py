"""The models that were named at start, each with its queue and the threads that work on it."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar, cast

from fastapi import Depends, Request

from cutaway.backends.protocol import Backend
from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.errors import CutawayError, listing
from cutaway.model import Model
from cutaway.server.batcher import Batcher, Submission
from cutaway.server.errors import ApiError
from cutaway.server.scheduling import FairLock, TimeAccount
from cutaway.server.settings import Limits
from cutaway.tasks.generation.generate import Generation
from cutaway.tasks.runner import Runner
from cutaway.tasks.token_names import Spelling

Result = TypeVar("Result")

HEARTBEAT = 2  # seconds

_JOB_THREADS = 4
_TEXT_THREADS = 2


class _JobBackend:
    """A backend whose steps wait their turn, and are refused once the calling thread's job is dropped."""

    def __init__(self, backend: Backend, lock: FairLock) -> None:
        self.job = threading.local()
        self._backend = backend
        self._lock, self._account = lock, TimeAccount()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(self._in_turn, found) if name in ("run", "resume", "profile") else found

    def _in_turn(self, step: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock.take(self._account):
            if self.job.dropped.is_set():
                raise CancelledError
            return step(*arguments)


class ServedModel:
    """Used from the event loop, which does none of the work itself."""

    def __init__(self, name: str, model: Model, limits: Limits, lock: FairLock) -> None:
        self.name = name
        self.runner = model._runner
        if self.runner.checkpoint.tokenizer is None:
            raise CutawayError(f"{name} has no tokenizer, and clients send text. Add a tokenizer.json to it.")
        self.spelling = Spelling(self.runner.tokenizer)
        self._backend = _JobBackend(model._backend, lock)
        self.model = Model(Runner(self.runner.checkpoint, cast(Backend, self._backend)))
        self.batcher = Batcher(self.runner, lock, int(limits.cache_mb * 1e6))
        self.queued = 0
        self.jobs = set[threading.Event]()  # those that have a thread
        self.limits = limits
        self._job_threads = ThreadPoolExecutor(_JOB_THREADS, "job")
        self._text_threads = ThreadPoolExecutor(_TEXT_THREADS, "text")
        self._waits = set[asyncio.Future[Any]]()
        self._abandoned = False

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(self.runner.tokenizer, self.name)

    @contextmanager
    def places(self, count: int = 1) -> Iterator[None]:
        """Hold that many places in the queue."""
        limit = self.limits.queue
        if count > limit:
            facts = f"The request is for {count:,} sequences, but the queue of {self.name} takes {limit:,}."
            raise ApiError(413, f"{facts} Split it, or raise the server's --max-queue.", "request_too_large")
        if self.queued + count > limit:
            facts = f"The queue of {self.name} has {self.queued:,} of its {limit:,} places taken."
            raise ApiError(429, f"{facts} Try again in a moment.", "queue_full")
        self.queued += count
        try:
            yield
        finally:
            self.queued -= count

    async def run(self, job: Callable[[Model], Result]) -> Result:
        """Any work but generation. If the caller is cancelled, it stops before its next step."""
        dropped = threading.Event()

        def work() -> Result:
            self._backend.job.dropped = dropped
            self.jobs.add(dropped)
            try:
                return job(self.model)
            finally:
                self.jobs.remove(dropped)

        with self.places():
            try:
                return await self._wait(asyncio.wrap_future(self._job_threads.submit(work)))
            finally:
                dropped.set()

    async def aside(self, work: Callable[[], Result]) -> Result:
        """Work on text, which needs no step and so must not wait behind the jobs."""
        return await self._wait(asyncio.wrap_future(self._text_threads.submit(work)))

    async def generate(self, generations: Sequence[Generation], follow: bool) -> AsyncGenerator[None, None]:
        """Yields once they are accepted, on any news or heartbeat, and last when they have all ended."""
        scheduler = self.batcher.scheduler
        if (longest := max(one.longest for one in generations)) > scheduler.room:
            raise ApiError(
                413,
                f"A sequence may reach {longest:,} tokens, but the KV cache of {self.name} takes "
                f"{scheduler.room:,}. Lower max_tokens, or raise the server's --max-cache-mb.",
                "request_too_large",
            )
        news = asyncio.Event()
        order = Submission(
            generations, partial(asyncio.get_running_loop().call_soon_threadsafe, news.set), follow
        )
        self.batcher.submit(order)
        try:
            while True:
                news.clear()
                over = all(one.over for one in generations)
                if failure := next((one.failure for one in generations if one.failure), None):
                    raise ApiError(500, str(failure)) if isinstance(failure, CutawayError) else failure
                yield
                if over:
                    return
                with suppress(TimeoutError):
                    async with asyncio.timeout(HEARTBEAT):
                        await self._wait(asyncio.ensure_future(news.wait()))
        finally:
            self.batcher.cancel(order)

    async def _wait(self, future: "asyncio.Future[Result]") -> Result:
        """Every wait of a request goes through here, where `abandon` can end it."""
        self._waits.add(future)
        if self._abandoned:
            future.cancel()
        try:
            return await future
        except asyncio.CancelledError:
            if self._abandoned:
                raise ApiError(503, "The server is shutting down. Try again.", "shutting_down") from None
            raise
        finally:
            self._waits.remove(future)

    def abandon(self) -> None:
        """Answer every request that is still in hand with a 503."""
        self._abandoned = True
        for future in self._waits:
            future.cancel()

    def close(self) -> None:
        self.batcher.close()
        for threads in (self._job_threads, self._text_threads):
            threads.shutdown(cancel_futures=True)


class Registry:
    def __init__(self, models: Mapping[str, Model], limits: Limits) -> None:
        self.created = int(time.time())
        lock = FairLock()  # one for all, as they share the cores
        self._served = {name: ServedModel(name, model, limits, lock) for name, model in models.items()}

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._served.values())

    def find(self, name: str | None) -> ServedModel:
        """With no name, the first."""
        if name is None:
            return next(iter(self))
        if name not in self._served:
            message = f"There is no model {name!r:.100} here. Choose from {listing(self._served, 10)}."
            raise ApiError(404, message, "model_not_found", "model")
        return self._served[name]


async def _registry(request: Request) -> Registry:
    return cast(Registry, request.app.state.models)


Models = Annotated[Registry, Depends(_registry)]
