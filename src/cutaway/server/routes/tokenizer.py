"""The routes through which a client, such as lm-eval, uses a model's tokenizer."""

from itertools import islice

from fastapi import APIRouter

from cutaway.server.errors import reporting_too_long
from cutaway.server.jobs import over_the_limit, token_limit
from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import AnyList, RequestBody, Text

router = APIRouter()


class TokenizeRequest(RequestBody):
    model: Text | None = None  # lm-eval names none
    prompt: Text
    add_special_tokens: bool = True


class DetokenizeRequest(RequestBody):
    model: Text | None = None
    tokens: AnyList[int]


@router.get("/tokenizer_info")
async def tokenizer_info(models: Models, model: str | None = None) -> Json:
    """The special tokens and the chat template."""
    tokenizer = models.find(model).tokenizer
    named = {role: tokenizer.special_tokens.get(role) for role in ("eos_token", "bos_token", "pad_token")}
    return Json(named | {"chat_template": tokenizer.chat_template})


@router.post("/tokenize")
async def tokenize(body: TokenizeRequest, models: Models) -> Json:
    """A text's token ids."""
    served = models.find(body.model)
    tokenizer, limit = served.tokenizer, token_limit(served)

    def work() -> Json:
        ids = list(islice(tokenizer.ids(body.prompt), limit + 1))
        if len(ids) > limit:
            raise over_the_limit(served)
        if body.add_special_tokens:
            ids = tokenizer.prefix_ids + ids + tokenizer.suffix_ids
        return Json({"tokens": ids, "count": len(ids)})

    with served.places(), reporting_too_long("prompt", "Split it."):
        return await served.run_on_text(work, len(body.prompt))


@router.post("/detokenize")
async def detokenize(body: DetokenizeRequest, models: Models) -> Json:
    """The text that some token ids spell."""
    served = models.find(body.model)

    def work() -> Json:
        # Whatever /tokenize gives is taken back, with its special tokens.
        if len(body.tokens) > token_limit(served) + len(served.model.tokenize("")):
            raise over_the_limit(served)
        return Json({"prompt": served.model.detokenize(body.tokens)})

    with served.places(), reporting_too_long("tokens", "Split it."):
        return await served.run_on_text(work, len(body.tokens))
