"""The application: its routes, inside its guards."""

from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from cutaway.server.errors import EXPECTED, error_response
from cutaway.server.registry import Registry
from cutaway.server.routes import (
    chat,
    classify,
    completions,
    embeddings,
    explorer,
    fill,
    health,
    models,
    tokenizer,
)
from cutaway.server.security import SecurityMiddleware
from cutaway.server.settings import Access, Limits


def make_app(registry: Registry, access: Access, limits: Limits, on_loopback: bool) -> FastAPI:
    app = FastAPI(
        title="Cutaway",
        version=version("cutaway"),
        docs_url=None,  # those pages load their scripts from another site
        redoc_url=None,
        responses={"4XX": {"description": "An error object, with message, type, param and code"}},
        exception_handlers=dict.fromkeys(EXPECTED, error_response),
    )
    app.state.models = registry
    for routes in (completions, chat, embeddings, fill, classify, tokenizer, models, health, explorer):
        app.include_router(routes.router)
    app.add_middleware(
        SecurityMiddleware, access=access, on_loopback=on_loopback, body_bytes=int(limits.body_mb * 1e6)
    )
    if access.origins:  # outermost: a browser's preflight has no key, and its page must be able to read a 401
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After", "x-should-retry"],
        )
    return app
