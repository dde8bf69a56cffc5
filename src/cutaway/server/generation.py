"""What the two routes that generate share: their options, and the course of a reply, streamed or whole."""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import Field
from starlette.responses import Response

from cutaway.errors import TooLongError
from cutaway.server.errors import as_api_error, too_long
from cutaway.server.registry import HEARTBEAT, ServedModel
from cutaway.server.responses import EventStream, Json, event
from cutaway.server.schemas import Body, Hidden, Text, Unsupported, one_of, only
from cutaway.tasks.generation.generate import Generation, Options

Choice = dict[str, Any]
TokenCount = Annotated[int, Field(ge=0, lt=2**31)]
Samples = Annotated[int, Field(ge=1, le=128)]
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Stop = Annotated[Text, Field(min_length=1, max_length=1000)]
_Stops = Annotated[
    _Stop | Annotated[list[_Stop], Field(max_length=64, fail_fast=True)],
    one_of("a text of 1 to 1,000 characters, or a list of up to 64 of them"),
]
_Bias = dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]]


class StreamOptions(Body):
    include_usage: bool = False


class GenerationRequest(Body):
    model: Text
    n: Samples = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 1
    top_p: _Share = 1
    presence_penalty: _Penalty = 0
    frequency_penalty: _Penalty = 0
    logit_bias: Annotated[_Bias, Field(max_length=1024)] = {}  # noqa: RUF012 (pydantic copies it)
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: _Stops | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: Annotated[Hidden, only({"type": "text"})] = None
    # These are not OpenAI's, but are common in other servers.
    top_k: Annotated[int, Field(ge=-1)] = 0
    min_p: _Share = 0
    repetition_penalty: Annotated[float, Field(ge=0.001, le=1000)] = 1
    ignore_eos: bool = False
    min_tokens: Unsupported = None
    stop_token_ids: Unsupported = None
    allowed_token_ids: Unsupported = None
    bad_words: Unsupported = None
    use_beam_search: Unsupported = None
    structured_outputs: Unsupported = None
    guided_choice: Unsupported = None
    guided_grammar: Unsupported = None
    guided_json: Unsupported = None
    guided_regex: Unsupported = None
    grammar: Unsupported = None
    json_schema: Unsupported = None

    def options(self, max_tokens: int | None) -> Options:
        same = {name: value for name, value in self if name in Options.__annotations__}
        return cast(Options, same) | {
            "max_tokens": max_tokens,
            "top_k": max(0, self.top_k),
            "seed": None if self.seed is None else self.seed % 2**64,
            "logit_bias": {int(token): bias for token, bias in self.logit_bias.items()},
        }


Request = TypeVar("Request", bound=GenerationRequest)


class Reply(ABC, Generic[Request]):
    """To one request. A route says how its generations are made, and what a choice looks like."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]
    prompt_param: ClassVar[str]

    def __init__(self, served: ServedModel, body: Request, prompts: int, samples: int) -> None:
        self.served = served
        self.samples = samples  # for each prompt
        self.generations: Sequence[Generation] = ()
        self.body = body
        self._places = prompts * samples
        self._heading = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": served.name,
        }

    @abstractmethod
    def prepare(self) -> list[Generation]:
        """Each prompt's samples, in turn."""

    @abstractmethod
    def choices(self) -> list[Choice]:
        """Once every generation has ended."""

    @abstractmethod
    def opening(self, index: int) -> Iterator[Choice]:
        """What a choice's stream has before its first new token."""

    @abstractmethod
    def delta(self, index: int, tokens: slice) -> Choice:
        """What a choice's stream has for those of its new tokens."""

    async def response(self) -> Response:
        if self.body.stream:
            return EventStream(self._events())
        with self.served.places(self._places):
            async with aclosing(await self._start()) as progress:
                async for _ in progress:
                    pass
            return await self.served.aside(self._whole)

    async def _start(self) -> AsyncGenerator[None, None]:
        try:
            self.generations = await self.served.aside(self.prepare)
        except TooLongError as error:
            raise too_long(error, "Shorten it, or lower max_tokens.", self.prompt_param) from None
        return self.served.generate(self.generations, follow=self.body.stream)

    def _whole(self) -> Json:
        choices = [{"index": index, **choice} for index, choice in enumerate(self.choices())]
        return Json(
            {**self._heading, "object": self.whole_object, "choices": choices, "usage": self._usage()}
        )

    async def _events(self) -> AsyncGenerator[bytes, None]:
        with self.served.places(self._places):
            async with aclosing(await self._start()) as progress:
                await anext(progress)
                followers = [self._follow(index) for index in range(len(self.generations))]
                try:
                    yield b"".join(map(next, followers))  # even if it is empty, for the status goes with it
                    last = time.monotonic()
                    async for _ in progress:
                        if (news := b"".join(map(next, followers))) or time.monotonic() - last >= HEARTBEAT:
                            last = time.monotonic()
                            yield news or b": waiting\n\n"  # a comment, or a proxy would hang up
                except Exception as error:  # a stream that merely ended would pass for a whole one
                    yield event(as_api_error(error).body)
                    return
            if self.body.stream_options.include_usage:
                yield self._chunk([], self._usage())
            yield b"data: [DONE]\n\n"

    def _follow(self, index: int) -> Iterator[bytes]:
        """Without end, the events of one choice that have not been sent yet."""
        generation, sent, reason = self.generations[index], 0, None
        while not (generation.pieces or generation.finish_reason):
            yield b""
        deltas = list(self.opening(index))
        while not reason:
            reason = generation.finish_reason  # read first: the batcher's thread sets it last
            count = len(generation.pieces)
            news = [at for at in range(sent, count) if generation.pieces[at] or generation.odds]
            deltas += [self.delta(index, slice(at, at + 1)) for at in news]
            if reason:
                deltas.append(self.delta(index, slice(0)) | {"finish_reason": reason})
            yield b"".join(self._chunk([{"index": index, "finish_reason": None, **one}]) for one in deltas)
            deltas, sent = [], count
        while True:
            yield b""

    def _chunk(self, choices: list[Choice], usage: dict[str, Any] | None = None) -> bytes:
        counted = {"usage": usage} if self.body.stream_options.include_usage else {}
        return event({**self._heading, "object": self.chunk_object, "choices": choices, **counted})

    def _usage(self) -> dict[str, Any]:
        """A prompt counts once, however many samples it has."""
        firsts = self.generations[:: self.samples]
        prompt = sum(one.prompt_length for one in firsts)
        completion = sum(len(one.token_ids) for one in self.generations)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": completion,
            "total_tokens": prompt + completion,
            "prompt_tokens_details": {"cached_tokens": sum(one.reused_tokens for one in firsts)},
        }
