"""The routes that read whole texts: embeddings, fill and classify."""

import base64
from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from pydantic import Field

from cutaway.backends.step import check_ids
from cutaway.errors import CutawayError, TooLongError
from cutaway.model import Model
from cutaway.server.bodies import Body, Inputs, Some, Text, as_batch, one_of
from cutaway.server.problems import Problem, too_long
from cutaway.server.replies import Json
from cutaway.server.served import Models, Served
from cutaway.tasks.chunks import TooLong
from cutaway.tasks.embed import Embeddings, embed, embed_ids, of_unit_length
from cutaway.tasks.runner import Runner

router = APIRouter()

_Texts = Annotated[Text | Some[Text], one_of("a text, or a list of 1 to 2,048 texts")]
_Candidates = Annotated[
    list[Annotated[Text, Field(max_length=100)]], Field(min_length=1, max_length=256, fail_fast=True)
]
_EXPANSION = 4  # how many times the largest body a request's texts may come to, with their repeats
_LANGCHAIN = "LangChain sends the ids of OpenAI's tokenizer, unless check_embedding_ctx_length=False."


class EmbeddingRequest(Body):
    model: Text
    input: Inputs
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    too_long: TooLong = "error"


class FillRequest(Body):
    model: Text
    input: _Texts
    pair: Text | None = None
    top_k: Annotated[int, Field(ge=1, le=100)] | None = None
    candidates: _Candidates | None = None


class ClassifyRequest(Body):
    model: Text
    input: _Texts
    pair: _Texts | None = None
    problem: Literal["single-label", "multi-label", "regression"] | None = None
    too_long: TooLong = "error"


@router.post("/v1/embeddings")
async def embeddings(body: EmbeddingRequest, models: Models) -> Json:
    """A vector of unit length for each input."""
    served, inputs = models.find(body.model), as_batch(body.input)
    if not all(inputs):
        raise Problem(400, f"Input {inputs.index('')} is empty. Leave it out.", param="input")

    def job(model: Model) -> dict[str, Any]:
        found = _embedded(model._runner, inputs, body.too_long)
        if (body.dimensions or 0) > found.shape[1]:
            message = (
                f"dimensions is {body.dimensions:,}, but {served.name} gives {found.shape[1]:,}. Lower it."
            )
            raise Problem(400, message, param="dimensions")
        vectors = of_unit_length(found[:, : body.dimensions]).astype("<f4")
        if not np.isfinite(vectors).all():  # base64 would hide it
            raise Problem(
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
        return _listed(data) | {
            "usage": dict.fromkeys(("prompt_tokens", "total_tokens"), sum(found.token_counts))
        }

    return await _answer(served, job, 'Shorten it, or send text with too_long set to "truncate" or "chunk".')


def _embedded(runner: Runner, inputs: list[Any], too_long: TooLong) -> Embeddings:
    if isinstance(inputs[0], str):
        return embed(runner, inputs, [None] * len(inputs), runner.embedder, too_long)
    try:
        check_ids([max(map(max, inputs))], runner.architecture.vocab, "token", runner.name)
    except CutawayError as error:
        raise Problem(400, f"{error} Send text. {_LANGCHAIN}", param="input") from None
    return embed_ids(runner, inputs, runner.embedder)


@router.post("/fill")
async def fill(body: FillRequest, models: Models) -> Json:
    """The likeliest ways to fill each text's masks."""
    served = models.find(body.model)
    _check_expansion(served, body.input, body.pair, body.top_k or len(body.candidates or ()) or 5)

    def job(model: Model) -> dict[str, Any]:
        filled = (
            model.fill(text, body.pair, top_k=body.top_k, candidates=body.candidates)
            for text in _each(body.input)
        )
        return _listed([asdict(one) for one in filled])

    return await _answer(served, job, "Shorten it.")


@router.post("/classify")
async def classify(body: ClassifyRequest, models: Models) -> Json:
    """Each text's label, or its entities. One text may go with many pairs, as a reranker's query does."""
    served = models.find(body.model)
    _check_expansion(served, body.input, body.pair)

    def job(model: Model) -> dict[str, Any]:
        texts = body.input if isinstance(body.pair, list) else _each(body.input)
        results = model.classify(texts, body.pair, problem=body.problem, too_long=body.too_long)
        return _listed([asdict(one) for one in results])

    return await _answer(served, job, 'Shorten it, or set too_long to "truncate" or "chunk".')


def _each(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def _check_expansion(
    served: Served, texts: str | list[str], pair: str | list[str] | None, copies: int = 1
) -> None:
    """One text may be repeated for each of many pairs, and each comes back in every fill."""
    sides = _each(texts), _each(pair or "")
    size = copies * sum(sum(map(len, side)) * max(map(len, sides)) // len(side) for side in sides)
    if size > (limit := int(_EXPANSION * served.limits.body_mb * 1e6)):
        facts = (
            f"Repeated for each pair and fill, the texts come to {size:,} characters, of at most {limit:,}."
        )
        raise Problem(
            413, f"{facts} Split the request, or raise the server's --max-body-mb.", "request_too_large"
        )


def _listed(results: list[dict[str, Any]]) -> dict[str, Any]:
    return {"object": "list", "data": [{"index": index, **one} for index, one in enumerate(results)]}


async def _answer(served: Served, job: Callable[[Model], dict[str, Any]], if_too_long: str) -> Json:
    try:
        return await served.run(lambda model: Json(job(model) | {"model": served.name}))
    except TooLongError as error:
        raise too_long(error, if_too_long, "input") from None
