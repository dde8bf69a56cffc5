"""Generating text: one sequence's progress, and the scheduler that packs many into each step."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from cutaway.backends.protocol import STEP_TOKENS, Cache, Floats, Span
from cutaway.errors import CutawayError, check_count, suggest
from cutaway.tasks.runner import Input, Runner
from cutaway.tasks.sampling import Sampler, Sampling
from cutaway.tasks.streaming import TextStream

_MOST_SEQUENCES = 32
_CACHE_BYTES = 1 << 30  # for the sequences that run together; one alone may take more

FinishReason = Literal["stop", "length"]


class Options(TypedDict, total=False):
    """The keyword arguments of generate, stream and chat."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float
    min_p: float
    repetition_penalty: float
    seed: int | None
    stop: str | Sequence[str] | None
    ignore_eos: bool
    truncate: bool


@dataclass(frozen=True)
class Completion:
    text: str  # the new text, without the stop string or end token
    token_ids: list[int]  # every token that was chosen, with them
    finish_reason: FinishReason


class Generation:
    """One sequence, from its prompt to its end."""

    def __init__(self, runner: Runner, prompt: Input, options: Options, default_tokens: int = 100) -> None:
        runner.require_causal("generate")
        for name in options.keys() - Options.__annotations__.keys():
            raise CutawayError(f"There is no option {name!r}.{suggest(name, Options.__annotations__)}")
        self.context = runner.architecture.context
        self.window = list(runner.span(prompt).ids) or [
            runner.start_token()
        ]  # the tokens that the model sees
        self.max_tokens = _room(runner, len(self.window), options, default_tokens)
        self.window = self.window[-self.context :]
        self.cache: Cache | None = None  # it holds the beginning of the window
        self.token_ids: list[int] = []
        self.pieces: list[str] = []
        self.finish_reason: FinishReason | None = None if self.max_tokens else "length"
        given: dict[str, Any] = {
            name: value for name, value in options.items() if name in Sampling.__annotations__
        }
        self._sampler = Sampler(Sampling(**given), self.window, runner.unused_ids)
        self._ends = frozenset() if options.get("ignore_eos") else runner.end_tokens
        stops = _stops(options.get("stop"))
        decode = runner.tokenizer.decode if stops or runner.checkpoint.tokenizer else lambda ids: ""
        self._text = TextStream(decode, self.window, stops)

    @property
    def longest(self) -> int:
        """The most tokens that its cache will hold."""
        return min(self.context, len(self.window) + self.max_tokens - len(self.token_ids))

    def accept(self, logits: Floats) -> None:
        """Choose the next token, from the logits of the window's last."""
        token = self._sampler.choose(logits)
        self.token_ids.append(token)
        self.window.append(token)
        ended = token in self._ends
        piece = "" if ended else self._text.push(token)
        if ended or self._text.stopped or len(self.token_ids) == self.max_tokens:
            piece += self._text.flush()
            self.finish_reason = "stop" if ended or self._text.stopped else "length"
        elif len(self.window) > self.context and self.cache:
            # Every token that is kept gets a new position, so its keys must be made again.
            self.window, self.cache.length = self.window[-max(1, self.context // 2) :], 0
        if piece:
            self.pieces.append(piece)

    def completion(self) -> Completion:
        return Completion("".join(self.pieces), self.token_ids, self.finish_reason or "length")


def _room(runner: Runner, prompt: int, options: Options, default: int) -> int:
    """How many tokens to generate, once they are known to fit."""
    wanted, context = options.get("max_tokens"), runner.architecture.context
    if wanted is not None:
        check_count("max_tokens", wanted, 0)
        wanted = int(wanted)
    if options.get("truncate"):
        return default if wanted is None else wanted
    holds, otherwise = f"{runner.name} holds {context:,}", "or pass --truncate to drop the oldest tokens"
    if prompt > context or (prompt == context and wanted != 0):
        full = ", which leaves no room for more" if prompt == context else ""
        raise CutawayError(f"The prompt has {prompt:,} tokens, but {holds}{full}. Shorten it, {otherwise}.")
    if wanted is not None and prompt + wanted > context:
        raise CutawayError(
            f"The prompt has {prompt:,} tokens and {wanted:,} more are asked for, but {holds}. "
            f"Ask for at most {context - prompt:,}, {otherwise}."
        )
    return min(default, context - prompt) if wanted is None else wanted


def _stops(given: str | Sequence[str] | None) -> list[str]:
    stops = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(stop, str) and stop for stop in stops):
        raise CutawayError(f"A stop string must be some text, but stop is {given!r}.")
    return [str(stop) for stop in stops]


class Scheduler:
    """Runs generations together. One joins as soon as there is room, and prompts go in by chunks."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.running: list[Generation] = []

    def has_room(self, generation: Generation) -> bool:
        tokens = sum(other.longest for other in (*self.running, generation))
        cache_bytes = 4 * tokens * self._runner.architecture.cached_per_token
        return not self.running or (len(self.running) < _MOST_SEQUENCES and cache_bytes <= _CACHE_BYTES)

    def add(self, generation: Generation) -> None:
        if not generation.finish_reason:
            # A long answer's cache grows as it is needed.
            capacity = min(generation.longest, len(generation.window) + 1024)
            generation.cache = generation.cache or self._runner.backend.new_cache(capacity)
            self.running.append(generation)

    def step(self) -> None:
        spans, budget = [], STEP_TOKENS
        for generation in self.running:  # the oldest first, so decoding never waits for a new prompt
            start = generation.cache.length if generation.cache else 0
            ids = generation.window[start : start + budget]
            if not ids:
                break
            rows = [len(ids) - 1] if start + len(ids) == len(generation.window) else []
            spans.append(Span(ids, cache=generation.cache, rows=rows))
            budget -= len(ids)
        for generation, values in zip(self.running, self._runner.backend.run(spans, ["head"]), strict=False):
            if len(values["head"]):
                generation.accept(values["head"][0])
        for generation in self.running:
            if generation.finish_reason:
                generation.cache = None
        self.running = [generation for generation in self.running if not generation.finish_reason]


def complete(runner: Runner, generations: Iterable[Generation]) -> Iterator[Completion]:
    """Each one's result, in order."""
    scheduler, unreported = Scheduler(runner), deque[Generation]()

    def advance() -> Iterator[Completion]:
        if scheduler.running:
            scheduler.step()
        while unreported and unreported[0].finish_reason:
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
        yield from generation.pieces[sent:]
        sent = len(generation.pieces)
