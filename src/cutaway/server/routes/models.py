"""The routes that list the served models."""

from typing import Any

from fastapi import APIRouter

from cutaway.server.registry import Models, Registry, ServedModel
from cutaway.server.responses import Json

router = APIRouter()


@router.get("/v1/models")
async def list_models(models: Models) -> Json:
    return Json({"object": "list", "data": [_card(served, models) for served in models]})


@router.get("/v1/models/{name:path}")
async def get_model(name: str, models: Models) -> Json:
    return Json(_card(models.find(name), models))


def _card(served: ServedModel, models: Registry) -> dict[str, Any]:
    architecture = served.model.architecture
    return {
        "id": served.name,
        "object": "model",
        "created": models.created,
        "owned_by": "cutaway",
        "head": architecture.head,
        "context": architecture.context,
    }
