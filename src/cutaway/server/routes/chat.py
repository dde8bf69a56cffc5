"""The route /v1/chat/completions."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import Response

from cutaway.server.errors import ApiError
from cutaway.server.generation import Choice, GenerationRequest, Reply, TokenCount
from cutaway.server.logprobs import in_rows
from cutaway.server.registry import Models
from cutaway.server.schemas import Body, Hidden, Many, Some, Text, Unsupported, one_of, only
from cutaway.tasks.generation.chat import REPLY_TOKENS
from cutaway.tasks.generation.generate import Generation

router = APIRouter()

_Optional = Annotated[Hidden, only("none", "auto")]  # with no tools, these mean the same


class TextPart(Body):
    type: Literal["text"]
    text: Text


class ChatMessage(Body):
    role: Literal["system", "developer", "user", "assistant"]
    # Before the content, which is null beside them, so that they are the fault that is reported.
    tool_calls: Unsupported = None
    function_call: Unsupported = None
    content: Annotated[
        Text | Many[TextPart],
        one_of("a text or a list of text parts. Images, audio and files are not supported"),
    ]

    def for_template(self) -> dict[str, str]:
        content = self.content
        return {
            "role": "system" if self.role == "developer" else self.role,
            "content": content if isinstance(content, str) else "\n".join(part.text for part in content),
        }


class ChatRequest(GenerationRequest):
    messages: Some[ChatMessage]
    max_completion_tokens: TokenCount | None = None
    max_tokens: TokenCount | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=20)] = 0
    tools: Unsupported = None
    functions: Unsupported = None
    tool_choice: _Optional = None
    function_call: _Optional = None
    audio: Unsupported = None
    modalities: Annotated[Hidden, only(["text"])] = None
    web_search_options: Annotated[Hidden, only()] = None
    chat_template_kwargs: Unsupported = None
    continue_final_message: Unsupported = None
    add_generation_prompt: Annotated[Hidden, only(True)] = None


@router.post("/v1/chat/completions")
async def chat(body: ChatRequest, models: Models) -> Response:
    """Give the assistant's next message."""
    served = models.find(body.model)
    served.runner.require_causal("chat")
    if not served.runner.tokenizer.settings.get("chat_template"):
        raise ApiError(400, f"{served.name} has no chat template. Use /v1/completions.", param="model")
    if body.top_logprobs and not body.logprobs:
        raise ApiError(400, "top_logprobs needs logprobs. Set that to true.", param="top_logprobs")
    return await _Chat(served, body, 1, body.n).response()


class _Chat(Reply[ChatRequest]):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"
    prompt_param = "messages"

    def prepare(self) -> list[Generation]:
        body, served = self.body, self.served
        ids = served.template.encode([message.for_template() for message in body.messages])
        options = body.options(
            body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens
        )
        rivals = body.top_logprobs if body.logprobs else None
        return [
            Generation(served.runner, ids, options, REPLY_TOKENS, sample=sample, rivals=rivals)
            for sample in range(body.n)
        ]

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
        return in_rows(self.served.spelling, generation.odds[tokens]) if self.body.logprobs else None
