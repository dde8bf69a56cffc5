"""The explorer, live: the viewer at /, and the route that it asks for its recordings."""

from functools import cache
from typing import Annotated

from fastapi import APIRouter
from pydantic import Field
from starlette.responses import HTMLResponse

from cutaway.errors import CutawayError, TooLongError
from cutaway.model import Model
from cutaway.server.errors import ApiError, too_large
from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import RequestBody, Text
from cutaway.views.explorer.budget import plan
from cutaway.views.explorer.bundle import document
from cutaway.views.explorer.recording import record

router = APIRouter()

MAX_TOKENS = 128
_BUDGET = 24e6  # bytes in a reply


class Exploration(RequestBody):
    model: Text | None = None
    prompt: Text
    off: list[Annotated[Text, Field(max_length=200)]] = Field([], max_length=256, fail_fast=True)
    layer: Annotated[int, Field(ge=0, lt=2**31)] = 0  # the layer to send whole, if not all of them fit


@router.get("/", include_in_schema=False)
async def viewer() -> HTMLResponse:
    # No other site may frame the page, since a key is typed into it.
    return HTMLResponse(_viewer(), headers={"Content-Security-Policy": "frame-ancestors 'none'"})


@cache
def _viewer() -> str:
    return document(None)


@router.post("/explore")
async def explore(body: Exploration, models: Models) -> Json:
    """A run with the boxes or heads in `off` set to zero, in the viewer's own form, which may change."""
    served = models.find(body.model)

    def job(model: Model) -> Json:
        runner = model._runner
        for name in body.off:  # one box each, so that a request cannot ask for edits without end
            runner.architecture.graph.box(name.partition("[")[0])
        most = min(MAX_TOKENS, runner.architecture.context)
        runner.refuse_huge(body.prompt, limit=most)
        span = runner.span(body.prompt, edits=dict.fromkeys(body.off, 0))
        count = len(span.ids)
        if not count:
            raise ApiError(400, "The prompt has no tokens. Type some text.", param="prompt")
        if count > most:
            raise _too_large(f"The prompt has {count:,} tokens, but the live page takes {most}.")
        try:
            kept = plan(runner.architecture, count, _BUDGET, first=body.layer)
        except CutawayError:
            raise _too_large(
                f"For {count} tokens, one layer of {served.name} is too large to send."
            ) from None
        return Json(record(runner, span, kept, body.off) | {"name": served.name})

    with served.places():
        try:
            return await served.run_job(job, len(body.prompt))
        except TooLongError as error:
            raise _too_large(error.args[0]) from None


def _too_large(facts: str) -> ApiError:
    return too_large(f"{facts} Shorten it, or save a page with cutaway inspect.", "prompt")
