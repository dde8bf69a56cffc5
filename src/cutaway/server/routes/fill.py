"""The route /fill."""

from dataclasses import asdict
from functools import cache
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import Response

from cutaway.errors import TooLongError
from cutaway.model import Model
from cutaway.server.errors import reporting_too_long, too_large
from cutaway.server.jobs import Item, count_tokens, pair_up, run_in_batches
from cutaway.server.registry import Models, ServedModel
from cutaway.server.schemas import Harmless, RequestBody, Text, Texts
from cutaway.server.settings import MAX_FILL_TOKENS

router = APIRouter()

_Candidates = Annotated[
    list[Annotated[Text, Field(max_length=100)]], Field(min_length=1, max_length=256, fail_fast=True)
]


class FillRequest(RequestBody):
    harmless: ClassVar[Harmless] = {**RequestBody.harmless, "add_special_tokens": (True,)}

    model: Text
    input: Texts
    pair: Text | None = None
    top_k: Annotated[int, Field(ge=1, le=100)] | None = None
    candidates: _Candidates | None = None


@router.post("/fill")
async def fill(body: FillRequest, models: Models) -> Response:
    """The likeliest ways to fill each text's masks."""
    served, candidates = models.find(body.model), body.candidates or []
    served.model.require("fill")
    count = body.top_k or len(candidates) or 5
    inputs = pair_up(served, body.input, body.pair, copies=count)

    @cache
    def passes_per_beam() -> int:
        """A mask takes one pass, and one more for each further piece of each candidate."""
        return 1 + sum(max(0, count_tokens(served, word, 400) - 1) for word in candidates)

    def prepare(text: str, pair: str | None) -> Item:
        length, masks = _length_and_masks(served, text, pair or "")
        # The first mask has one beam. Each later one has as many as there are results, and at least ten.
        tokens = length * passes_per_beam() * (1 + max(0, masks - 1) * max(count, 10))
        if tokens > MAX_FILL_TOKENS:
            raise too_large(
                f"Filling a text's {masks:,} masks would run about {tokens:,} tokens through {served.name}, "
                f"of at most {MAX_FILL_TOKENS:,}. Use fewer masks or candidates, or a lower top_k."
            )
        return Item(text, pair, tokens)

    def run(model: Model, batch: list[Item]) -> list[dict[str, Any]]:
        return [
            asdict(model.fill(item.input, item.pair, top_k=body.top_k, candidates=body.candidates))
            for item in batch
        ]

    with reporting_too_long("input", "Shorten it."):
        return await run_in_batches(served, inputs, prepare, run)


def _length_and_masks(served: ServedModel, *texts: str) -> tuple[int, int]:
    """About how many tokens a text and its pair have, and how many masks."""
    context, mask = served.context, served.tokenizer.normalize_masks("[MASK]")
    texts = tuple(map(served.tokenizer.normalize_masks, texts))
    # The margin leaves a text that is near the limit to the library, which counts it exactly.
    length = sum(count_tokens(served, text, 2 * context) for text in texts)
    if length > 2 * context:
        facts = f"The input has more than {2 * context:,} tokens, but {served.name} holds {context:,}."
        raise TooLongError(facts, "Shorten it.")
    return length, sum(text.count(mask) for text in texts)
