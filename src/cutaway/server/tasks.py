"""What the embeddings, fill and classify routes share."""

from collections.abc import Callable
from typing import Annotated, Any

from cutaway.errors import TooLongError
from cutaway.model import Model
from cutaway.server.errors import ApiError, too_long
from cutaway.server.registry import ServedModel
from cutaway.server.responses import Json
from cutaway.server.schemas import Some, Text, one_of

Texts = Annotated[Text | Some[Text], one_of("a text, or a list of 1 to 2,048 texts")]
_EXPANSION = 4  # how many times the largest body a request's texts may come to, with their repeats


def each(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


def check_expansion(
    served: ServedModel, texts: str | list[str], pair: str | list[str] | None, copies: int = 1
) -> None:
    """One text may be repeated for each of many pairs, and each comes back in every fill."""
    sides = each(texts), each(pair or "")
    size = copies * sum(sum(map(len, side)) * max(map(len, sides)) // len(side) for side in sides)
    if size > (limit := int(_EXPANSION * served.limits.body_mb * 1e6)):
        facts = (
            f"Repeated for each pair and fill, the texts come to {size:,} characters, of at most {limit:,}."
        )
        raise ApiError(
            413, f"{facts} Split the request, or raise the server's --max-body-mb.", "request_too_large"
        )


def listed(results: list[dict[str, Any]]) -> dict[str, Any]:
    return {"object": "list", "data": [{"index": index, **one} for index, one in enumerate(results)]}


async def answer(served: ServedModel, job: Callable[[Model], dict[str, Any]], if_too_long: str) -> Json:
    try:
        return await served.run(lambda model: Json(job(model) | {"model": served.name}))
    except TooLongError as error:
        raise too_long(error, if_too_long, "input") from None
