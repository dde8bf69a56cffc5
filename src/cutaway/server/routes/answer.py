"""The route /answer."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import Response

from cutaway.model import Model
from cutaway.server.errors import ApiError, reporting_too_long
from cutaway.server.jobs import Item, bounded, pair_up, run_in_batches
from cutaway.server.registry import Models
from cutaway.server.schemas import RequestBody, Text, Texts, as_batch

router = APIRouter()


class AnswerRequest(RequestBody):
    model: Text
    question: Texts
    context: Texts
    top_k: Annotated[int, Field(ge=1, le=100)] | None = None
    max_tokens: Annotated[int, Field(ge=1, le=512)] | None = None
    allow_no_answer: bool | None = None


@router.post("/answer")
async def answer(body: AnswerRequest, models: Models) -> Response:
    """The span of each context that answers its question. One of either may go with many of the other."""
    served = models.find(body.model)
    served.model.require("answer")
    for name in ("question", "context"):
        if blank := [index for index, text in enumerate(as_batch(getattr(body, name))) if not text.strip()]:
            raise ApiError(400, f"{name.title()} {blank[0]:,} is empty. Give some text.", param=name)
    inputs = pair_up(served, body.question, body.context, copies=body.top_k or 1)
    how = body.model_dump(exclude={"model", "question", "context"}, exclude_none=True)

    def prepare(question: str, context: str | None) -> Item:
        with reporting_too_long("question", "Shorten the question."):
            asked = bounded(served, question, None, "chunk")
        with reporting_too_long("context", "Split the context."):
            return Item(
                question, context, asked.tokens + bounded(served, context or "", None, "chunk").tokens
            )

    def run(model: Model, batch: list[Item]) -> list[dict[str, Any]]:
        questions, contexts = [item.input for item in batch], [item.pair for item in batch]
        with reporting_too_long("question", "Shorten the question."):
            return [asdict(one) for one in model.answer(questions, contexts, **how)]

    return await run_in_batches(served, inputs, prepare, run)
