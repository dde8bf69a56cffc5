"""The route /v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from pydantic import Field

from cutaway.backends.step import check_ids
from cutaway.errors import CutawayError
from cutaway.model import Model
from cutaway.server.errors import ApiError
from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import Body, Inputs, Text, as_batch
from cutaway.server.tasks import answer, listed
from cutaway.tasks.chunks import TooLong
from cutaway.tasks.embed import Embeddings, embed, embed_ids, of_unit_length
from cutaway.tasks.runner import Runner

router = APIRouter()

_LANGCHAIN = "LangChain sends the ids of OpenAI's tokenizer, unless check_embedding_ctx_length=False."


class EmbeddingRequest(Body):
    model: Text
    input: Inputs
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    too_long: TooLong = "error"


@router.post("/v1/embeddings")
async def embeddings(body: EmbeddingRequest, models: Models) -> Json:
    """A vector of unit length for each input."""
    served, inputs = models.find(body.model), as_batch(body.input)
    if not all(inputs):
        raise ApiError(400, f"Input {inputs.index('')} is empty. Leave it out.", param="input")

    def job(model: Model) -> dict[str, Any]:
        found = _embedded(model._runner, inputs, body.too_long)
        if (body.dimensions or 0) > found.shape[1]:
            message = (
                f"dimensions is {body.dimensions:,}, but {served.name} gives {found.shape[1]:,}. Lower it."
            )
            raise ApiError(400, message, param="dimensions")
        vectors = of_unit_length(found[:, : body.dimensions]).astype("<f4")
        if not np.isfinite(vectors).all():  # base64 would hide it
            raise ApiError(
                500, f"The vectors of {served.name} are not numbers. Its weights are probably damaged."
            )
        packed = body.encoding_format == "base64"
        data = [
            {
                "object": "embedding",
                "embedding": base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist(),
                "truncated": truncated,
            }
            for vector, truncated in zip(vectors, found.truncated, strict=True)
        ]
        return listed(data) | {
            "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), sum(found.token_counts))
        }

    return await answer(served, job, 'Shorten it, or send text with too_long set to "truncate" or "chunk".')


def _embedded(runner: Runner, inputs: list[Any], too_long: TooLong) -> Embeddings:
    if isinstance(inputs[0], str):
        return embed(runner, inputs, [None] * len(inputs), runner.embedder, too_long)
    try:
        check_ids([max(map(max, inputs))], runner.architecture.vocab, "token", runner.name)
    except CutawayError as error:
        raise ApiError(400, f"{error} Send text. {_LANGCHAIN}", param="input") from None
    return embed_ids(runner, inputs, runner.embedder)
