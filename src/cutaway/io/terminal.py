"""Keeps text from a file, a user or a model from giving orders to a terminal."""

from typing import IO, Any

# Every control character but the tab and the line end. JSON leaves only those from 0x7f up as they are, and
# they are spelt as JSON would spell them, so that a line of JSON stays valid.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in range(0x20) if chr(code) not in "\t\n"} | {
    code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)
}


def escape_for(stream: IO[Any] | None, text: str) -> str:
    """With its control characters spelt out if the stream is a terminal, and otherwise unchanged."""
    return text.translate(_ESCAPES) if stream and stream.isatty() else text
