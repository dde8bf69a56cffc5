"""The routes through which lm-eval uses a model's tokenizer."""

from fastapi import APIRouter

from cutaway.server.registry import Models
from cutaway.server.responses import Json
from cutaway.server.schemas import Body, Many, Text

router = APIRouter()


class TokenizeRequest(Body):
    model: Text | None = None  # lm-eval names none
    prompt: Text
    add_special_tokens: bool = True


class DetokenizeRequest(Body):
    model: Text | None = None
    tokens: Many[int]


@router.get("/tokenizer_info")
async def tokenizer_info(models: Models, model: str | None = None) -> Json:
    tokenizer = models.find(model).runner.tokenizer
    named = {role: tokenizer.special(role) for role in ("eos_token", "bos_token", "pad_token")}
    return Json(named | {"chat_template": tokenizer.settings.get("chat_template")})


@router.post("/tokenize")
async def tokenize(body: TokenizeRequest, models: Models) -> Json:
    served = models.find(body.model)

    def work() -> Json:
        ids = served.runner.tokenizer.encode(body.prompt, special=body.add_special_tokens).ids
        return Json({"tokens": ids, "count": len(ids)})

    with served.places():
        return await served.aside(work)


@router.post("/detokenize")
async def detokenize(body: DetokenizeRequest, models: Models) -> Json:
    served = models.find(body.model)
    with served.places():
        return await served.aside(lambda: Json({"prompt": served.model.detokenize(body.tokens)}))
