"""The route /v1/chat/completions."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal, Self

from fastapi import APIRouter
from pydantic import Field, model_validator
from starlette.responses import Response

from cutaway.results import Generation
from cutaway.server.errors import ApiError
from cutaway.server.generation import Choice, GenerationRequest, Reply, TokenCount
from cutaway.server.logprobs import in_rows
from cutaway.server.registry import Models, ServedModel
from cutaway.server.schemas import ANY_VALUE, EMPTY, AnyList, Batch, Body, Harmless, Text, one_of

router = APIRouter()

_TEMPLATE_KEYS = ("name", "reasoning_content", "reasoning", "thinking")  # only some templates use these
# Labels, and what clients keep from a reply that they send back.
_NOTES = dict.fromkeys(("id", "index", "annotations", "cache_control", "prompt_cache_breakpoint"), ANY_VALUE)


class ContentPart(Body):
    harmless: ClassVar[Harmless] = _NOTES

    type: Literal["text", "refusal"]
    text: Text | None = None
    refusal: Text | None = None

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f"A part of the type {self.type} has its text under the key {self.type} alone")
        return self


class ChatMessage(Body):
    harmless: ClassVar[Harmless] = {
        **_NOTES,
        **dict.fromkeys(("tool_calls", "function_call", "audio", "prefix"), EMPTY),
        **dict.fromkeys(("parsed", "provider_specific_fields"), ANY_VALUE),
        "type": ("text", "message"),
    }

    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[
        Text | AnyList[ContentPart] | None,
        one_of("a text or a list of text parts. Images, audio and files are not supported"),
    ] = None
    refusal: Text | None = None  # what an assistant said in place of content
    name: Text | None = None
    reasoning_content: Text | None = None
    reasoning: Text | None = None
    thinking: Text | None = None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        reasonings = {self.reasoning_content, self.reasoning, self.thinking} - {None, ""}
        if len(reasonings) > 1:
            raise ValueError("reasoning_content, reasoning and thinking differ. Send only one of them")
        if self.content is None and self.refusal is None and not reasonings:
            raise ValueError("The message has no content. Give it a text, which may be empty")
        return self

    def for_template(self) -> dict[str, str]:
        content = self.content or []
        parts = [content] if isinstance(content, str) else [one.text or one.refusal or "" for one in content]
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": "\n".join([*parts, self.refusal] if self.refusal else parts),
        } | {key: value for key in _TEMPLATE_KEYS if (value := getattr(self, key))}


class ChatRequest(GenerationRequest):
    harmless: ClassVar[Harmless] = {
        **GenerationRequest.harmless,
        **dict.fromkeys(("tools", "functions", "documents", "audio", "echo"), EMPTY),
        **dict.fromkeys(("chat_template_kwargs", "continue_final_message"), EMPTY),
        **dict.fromkeys(("tool_choice", "function_call"), ("none", "auto")),  # the same, with no tools
        **dict.fromkeys(("parallel_tool_calls", "prediction"), ANY_VALUE),
        "add_generation_prompt": (True,),
        "add_special_tokens": (False,),  # the template writes them
        "best_of": (1,),
        "modalities": (["text"],),
        "verbosity": ("medium",),
    }

    messages: Batch[ChatMessage]
    max_completion_tokens: TokenCount | None = None
    max_tokens: TokenCount | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0


@router.post("/v1/chat/completions")
async def chat(body: ChatRequest, models: Models) -> Response:
    """Give the assistant's next message."""
    served = models.find(body.model)
    served.model.require("chat")
    if not served.tokenizer.chat_template:
        raise ApiError(400, f"{served.name} has no chat template. Use /v1/completions.", param="model")
    if body.top_logprobs and not body.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs. Set that to true.", param="top_logprobs")
    return await _Chat(served, body).response()


class _Chat(Reply[ChatRequest]):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    prompt_param = "messages"

    def __init__(self, served: ServedModel, body: ChatRequest) -> None:
        self._messages = [message.for_template() for message in body.messages]
        size = sum(len(text) for message in self._messages for text in message.values())
        super().__init__(served, body, 1, body.n, size)

    def prepare(self) -> None:
        body, served = self.body, self.served
        ids = served.tokenizer.chat_ids(self._messages)
        for key in _TEMPLATE_KEYS:
            having = [index for index, message in enumerate(self._messages) if key in message]
            if having and not served.tokenizer.template_uses(self._messages, key):
                param = f"messages[{having[0]}].{key}"
                facts = f"The chat template of {served.name} does not use {key}, so it would be lost."
                raise ApiError(400, f"{param}: {facts} Leave it out, or put it in the content.", param=param)
        limit = body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        self.add_prompt(ids, body.options(limit), body.top_logprobs if body.logprobs else None)

    def choices(self) -> list[Choice]:
        return [
            {
                "message": {"role": "assistant", "content": "".join(one.pieces), "refusal": None},
                "logprobs": self._logprobs(one, slice(None)),
                "finish_reason": one.finish_reason,
            }
            for one in self.generations
        ]

    def opening(self, index: int) -> Iterator[Choice]:
        yield {"delta": {"role": "assistant", "content": "", "refusal": None}, "logprobs": None}

    def delta(self, index: int, tokens: slice) -> Choice:
        generation = self.generations[index]
        if not (pieces := generation.pieces[tokens]):
            return {"delta": {}, "logprobs": None}
        return {"delta": {"content": "".join(pieces)}, "logprobs": self._logprobs(generation, tokens)}

    def _logprobs(self, generation: Generation, tokens: slice) -> dict[str, Any] | None:
        return in_rows(self.served.tokenizer, generation.log_probs[tokens]) if self.body.logprobs else None
