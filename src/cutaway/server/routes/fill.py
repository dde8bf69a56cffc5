"""The route /fill."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter
from pydantic import Field

from cutaway.model import Model
from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import Body, Text
from cutaway.server.tasks import Texts, answer, check_expansion, each, listed

router = APIRouter()

_Candidates = Annotated[
    list[Annotated[Text, Field(max_length=100)]], Field(min_length=1, max_length=256, fail_fast=True)
]


class FillRequest(Body):
    model: Text
    input: Texts
    pair: Text | None = None
    top_k: Annotated[int, Field(ge=1, le=100)] | None = None
    candidates: _Candidates | None = None


@router.post("/fill")
async def fill(body: FillRequest, models: Models) -> Json:
    """The likeliest ways to fill each text's masks."""
    served = models.find(body.model)
    check_expansion(served, body.input, body.pair, body.top_k or len(body.candidates or ()) or 5)

    def job(model: Model) -> dict[str, Any]:
        filled = (
            model.fill(text, body.pair, top_k=body.top_k, candidates=body.candidates)
            for text in each(body.input)
        )
        return listed([asdict(one) for one in filled])

    return await answer(served, job, "Shorten it.")
