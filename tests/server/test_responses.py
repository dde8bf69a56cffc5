"""A stream does not wait for ever for its client."""

import asyncio

from cutaway.server import responses


def test_a_stream_whose_client_stops_reading_is_closed(monkeypatch):
    monkeypatch.setattr(responses, "_READ_TIMEOUT", 0)
    sent, closed = [], []

    async def events():
        try:
            while True:
                yield b"data"
        finally:
            closed.append(True)

    async def send(message):
        sent.append(message)
        if len(sent) > 3:
            await asyncio.Event().wait()

    asyncio.run(responses.EventStream(events())({}, None, send))
    assert (len(sent), closed) == (4, [True])
