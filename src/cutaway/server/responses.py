"""The two forms of a reply: one JSON object, or a stream of them as server-sent events."""

import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send


def _encoded(content: Any) -> bytes:
    """In ASCII, so that no character in it can be taken for a line end."""
    return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return _encoded(content)


def event(content: Any) -> bytes:
    return b"data: " + _encoded(content) + b"\n\n"


class EventStream(Response):
    """The status is sent with the first events, so what is raised before them is an ordinary error."""

    def __init__(self, events: AsyncGenerator[bytes, None]) -> None:
        self._events = events
        self.background = None
        self.raw_headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),  # or nginx would hold the events back
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events) as events:
            first = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for more in events:
                await send({"type": "http.response.body", "body": more, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
