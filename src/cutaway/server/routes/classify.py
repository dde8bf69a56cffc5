"""The route /classify."""

from dataclasses import asdict
from typing import Any, Literal

from fastapi import APIRouter

from cutaway.model import Model
from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import Body, Text
from cutaway.server.tasks import Texts, answer, check_expansion, each, listed
from cutaway.tasks.chunks import TooLong

router = APIRouter()


class ClassifyRequest(Body):
    model: Text
    input: Texts
    pair: Texts | None = None
    problem: Literal["single-label", "multi-label", "regression"] | None = None
    too_long: TooLong = "error"


@router.post("/classify")
async def classify(body: ClassifyRequest, models: Models) -> Json:
    """Each text's label, or its entities. One text may go with many pairs, as a reranker's query does."""
    served = models.find(body.model)
    check_expansion(served, body.input, body.pair)

    def job(model: Model) -> dict[str, Any]:
        texts = body.input if isinstance(body.pair, list) else each(body.input)
        results = model.classify(texts, body.pair, problem=body.problem, too_long=body.too_long)
        return listed([asdict(one) for one in results])

    return await answer(served, job, 'Shorten it, or set too_long to "truncate" or "chunk".')
