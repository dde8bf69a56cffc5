"""The route /classify."""

from dataclasses import asdict
from functools import partial
from typing import Any, ClassVar, Literal

from fastapi import APIRouter
from starlette.responses import Response

from cutaway.model import Model
from cutaway.server.errors import reporting_too_long
from cutaway.server.jobs import Item, bounded, pair_up, run_in_batches
from cutaway.server.registry import Models
from cutaway.server.schemas import Harmless, RequestBody, Text, Texts
from cutaway.tasks.options import TooLong

router = APIRouter()


class ClassifyRequest(RequestBody):
    harmless: ClassVar[Harmless] = {**RequestBody.harmless, "add_special_tokens": (True,)}

    model: Text
    input: Texts
    pair: Texts | None = None
    problem: Literal["single-label", "multi-label", "regression"] | None = None
    too_long: TooLong | None = None


@router.post("/classify")
async def classify(body: ClassifyRequest, models: Models) -> Response:
    """Each text's label, or its entities. One text may go with many pairs, as a reranker's query does."""
    served = models.find(body.model)
    served.model.require("classify")
    inputs, too_long = pair_up(served, body.input, body.pair), body.too_long or served.limits.too_long

    def run(model: Model, batch: list[Item]) -> list[dict[str, Any]]:
        texts, pairs = [item.input for item in batch], [item.pair for item in batch]
        return [asdict(one) for one in model.classify(texts, pairs, problem=body.problem, too_long=too_long)]

    with reporting_too_long("input", 'Split it, or set too_long to "truncate".'):
        return await run_in_batches(served, inputs, partial(bounded, served, too_long=too_long), run)
