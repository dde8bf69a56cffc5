"""Continuous batching: many generations share each step, and the caches of their common beginnings."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cutaway.backends.protocol import STEP_TOKENS, Cache, Span
from cutaway.errors import CutawayError
from cutaway.tasks.generation.generate import Completion, Generation
from cutaway.tasks.generation.prefixes import shared_length
from cutaway.tasks.runner import Runner

_MOST_SEQUENCES = 32
_WORTH_SHARING = 16  # tokens; fewer are not worth a copy, or a step's wait


class _Held(NamedTuple):
    """A sequence whose beginning is in a cache."""

    tokens: list[int]
    cache: Cache
    room: int  # how many tokens it counts for


class Scheduler:
    """Runs generations together. One joins as soon as there is room, and prompts go in by chunks."""

    def __init__(
        self, runner: Runner, cache_bytes: int = 1 << 30, step_tokens: int = STEP_TOKENS, keep: int = 1
    ) -> None:
        """The caches of the last `keep` to end are kept for reuse, while `cache_bytes` has room for them."""
        self.running: list[Generation] = []
        self.token_bytes = 4 * runner.architecture.cached_per_token
        self.room = cache_bytes // max(1, self.token_bytes)  # in tokens
        self._backend = runner.backend
        self._step_tokens = step_tokens
        self._kept = deque[_Held](maxlen=keep)  # the oldest first

    @property
    def reserved(self) -> int:
        """Tokens of cache that are in use, promised or kept."""
        return sum(one.longest for one in self.running) + sum(held.room for held in self._kept)

    def has_room(self, generation: Generation) -> bool:
        """One alone may take any amount."""
        tokens = sum(other.longest for other in (*self.running, generation))
        return not self.running or (len(self.running) < _MOST_SEQUENCES and tokens <= self.room)

    def add(self, generation: Generation) -> None:
        if generation.over:
            return
        self.running.append(generation)
        while self._kept and self.reserved > self.room:
            self._kept.popleft()

    def remove(self, generation: Generation) -> None:
        """Whether it has ended or not."""
        self.running.remove(generation)
        cache, generation.cache = generation.cache, None
        tokens = generation.shareable[: cache.length if cache else 0]
        if cache and len(tokens) >= _WORTH_SHARING and not generation.failure:
            # A conversation's new turn holds all that its last one did.
            for held in [held for held in self._kept if tokens[: len(held.tokens)] == held.tokens]:
                self._kept.remove(held)
            self._kept.append(_Held(tokens, cache, generation.longest))

    def step(self) -> None:
        spans: dict[Generation, Span] = {}
        budget = self._step_tokens
        # Those that are decoding go first, so that they never wait for a prompt; then the oldest.
        for generation in sorted(self.running, key=lambda one: not one.token_ids):
            if budget and (generation.cache or self._begin(generation)):
                spans[generation] = generation.next_span(budget)
                budget -= len(spans[generation].ids)
        for generation, values in zip(spans, self._backend.run([*spans.values()], ["head"]), strict=True):
            try:
                generation.accept(values["head"])
            except CutawayError as error:  # the others go on
                generation.failure = error
            if generation.over:
                self.remove(generation)

    def _begin(self, generation: Generation) -> bool:
        """Give it a cache with as much of its prompt as another holds, unless waiting would give it more."""
        # The last token must run, to give the first logits; and every one, if they are all to be scored.
        wanted = [] if generation.scores_prompt else generation.shareable[:-1]
        others = [*self._kept, *(_Held(one.shareable, one.cache, 0) for one in self.running if one.cache)]
        length, donor, coming = 0, None, 0
        for other in others:
            shared = shared_length(wanted, other.tokens)
            coming = max(coming, shared)
            if (ready := min(shared, other.cache.length)) >= max(length, _WORTH_SHARING):
                length, donor = ready, other.cache
        if coming >= length + _WORTH_SHARING:
            return False
        capacity = min(generation.longest, len(generation.window) + 1024)  # a long answer's cache grows
        generation.cache = donor.copy(length, capacity) if donor else self._backend.new_cache(capacity)
        generation.reused_tokens = length
        return True


def complete(runner: Runner, generations: Iterable[Generation]) -> Iterator[Completion]:
    """Each one's result, in order."""
    scheduler, unreported = Scheduler(runner), deque[Generation]()

    def advance() -> Iterator[Completion]:
        if scheduler.running:
            scheduler.step()
        while unreported and unreported[0].over:
            yield unreported.popleft().completion()

    for generation in generations:
        while not scheduler.has_room(generation):
            yield from advance()
        scheduler.add(generation)
        unreported.append(generation)
    while unreported:
        yield from advance()


def stream(runner: Runner, generation: Generation) -> Iterator[str]:
    scheduler, sent = Scheduler(runner), 0
    scheduler.add(generation)
    while scheduler.running:
        scheduler.step()
        yield from filter(None, generation.pieces[sent:])
        sent = len(generation.pieces)
    if generation.failure:
        raise generation.failure
