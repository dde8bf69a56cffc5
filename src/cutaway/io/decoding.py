"""From bytes to text: which encoding a file is in, and reading it a piece at a time."""

import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from cutaway.errors import CutawayError, warn
from cutaway.io.files import marked_encoding
from cutaway.io.limits import MAX_LINE
from cutaway.io.row import FENCE

_BLOCK = 1 << 16
_UNDECODED = re.compile("[\udc80-\udcff]")
# Kinds of file that get mistaken for text, by their first bytes.
_BINARY = {
    b"PK\x03\x04": "a spreadsheet or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office file",
    b"\x1f\x8b": "compressed",
    b"%PDF-": "a PDF",
    b"PAR1": "a Parquet file",
}


class TextFile:
    """Text with every kind of line end read as \\n. It can be read again if its bytes can."""

    def __init__(self, raw: IO[bytes], name: str, encoding: str | None) -> None:
        self.name = name
        self._raw = raw
        self._size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        start = raw.peek(_BLOCK)[:_BLOCK]  # type: ignore[attr-defined]
        for magic, kind in _BINARY.items():
            if start.startswith(magic):
                raise CutawayError(
                    f"{name} is {kind}, not text. Save or unpack it as CSV, JSON Lines or plain text."
                )
        self.encoding = (
            marked_encoding(start) or _named(encoding) or _wide_encoding(start) or self._narrow_encoding()
        )
        self._text = io.TextIOWrapper(raw, self.encoding, errors="surrogateescape")

    def share_read(self) -> float | None:
        """How much of the file has been read, if its size is known."""
        return min(1.0, self._raw.tell() / self._size) if self._size else None

    def lines(self) -> Iterator[str]:
        for number, line in self._pieces(MAX_LINE + 1):
            if len(line) > MAX_LINE:
                raise CutawayError(
                    f"{self.name}, line {number:,}: it is over {MAX_LINE:,} characters long. Split it."
                )
            # Joining files leaves their byte-order marks at the starts of lines.
            yield line.lstrip("\ufeff")

    def first_line(self) -> str:
        """The beginning of the first line with anything on it."""
        pieces = (piece.strip("\ufeff \t\n") for piece in self.blocks())
        return next((piece for piece in pieces if piece and not FENCE.fullmatch(piece)), "")

    def blocks(self) -> Iterator[str]:
        """The text in pieces of bounded size, however long its lines are."""
        return (piece for _, piece in self._pieces(_BLOCK))

    def _pieces(self, limit: int) -> Iterator[tuple[int, str]]:
        if self._raw.seekable():
            self._text.seek(0)
        number = 1
        try:
            while piece := self._text.readline(limit):
                if bad := _UNDECODED.search(piece):
                    raise self._undecodable(
                        number, f"byte {ord(bad[0]) - 0xDC00:#x} at character {bad.start() + 1:,}"
                    )
                if "\0" in piece:
                    raise self._undecodable(number, "a zero byte")
                yield number, piece
                number += piece.endswith("\n")
        except UnicodeError as error:
            raise self._undecodable(number, getattr(error, "reason", "its start")) from None

    def _undecodable(self, line: int, what: str) -> CutawayError:
        return CutawayError(
            f"{self.name}, line {line:,}: {what} is not valid in {self.encoding.removesuffix('-sig')} text. "
            "Save the file as UTF-8, or name its encoding with --encoding."
        )

    def _narrow_encoding(self) -> str:
        """UTF-8, unless most lines beyond ASCII are not UTF-8 and Windows-1252 makes sense of them."""
        if not self._raw.seekable():
            return "utf-8"
        sample, valid, invalid = bytearray(), 0, 0
        while (line := self._raw.readline(MAX_LINE)) and len(sample) < _BLOCK:
            if not line.isascii():
                sample += line
                bad = bool(_UNDECODED.search(line.decode("utf-8", "surrogateescape")))
                valid, invalid = valid + (not bad), invalid + bad
        self._raw.seek(0)
        if invalid <= valid or _MIXED.search(sample):  # a mixed file is refused at its first bad byte
            return "utf-8"
        if not _reads_as_western(bytes(sample)):
            from charset_normalizer import from_bytes

            guess = from_bytes(bytes(sample), cp_exclusion=["cp1252", "latin_1"]).best()
            raise CutawayError(
                f"{self.name} is neither UTF-8 nor Windows-1252. Save it as UTF-8, or name its encoding with "
                f"--encoding{f' (it may be {guess.encoding})' if guess else ''}."
            )
        warn(f"{self.name} is not UTF-8, so it is read as Windows-1252. If that is wrong, pass --encoding.")
        return "cp1252"


def _named(encoding: str | None) -> str | None:
    try:
        return encoding and io.TextIOWrapper(io.BytesIO(), encoding).encoding
    except (LookupError, ValueError):
        raise CutawayError(
            f"{encoding!r} is not an encoding. Try utf-8, cp1252, mac_roman or shift_jis."
        ) from None


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 with no mark shows itself by the zero half of each ASCII character."""
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 16, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


# UTF-8 for an accented Latin letter, a curly quote or an emoji, which Windows-1252 text all but never holds.
_MIXED = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]|\xf0\x9f")
# What other encodings look like when read as Windows-1252: a run of accented letters, or a symbol or a
# capital in the middle of a word.
_GARBLED = re.compile("[À-ÿ]{4}|[a-z][ŽŠŒŸƒ‡†ˆ‰˜À-ÖØ-Þ]|[a-z][¡-¬¯±¶¸-¿‚„‹›][a-z]")


def _reads_as_western(sample: bytes) -> bool:
    text = sample.decode("cp1252", "replace")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return "\ufffd" not in text and len(_GARBLED.findall(text)) * 20 < beyond_ascii


@contextmanager
def open_text(path: Path | None, encoding: str | None = None, reread: bool = True) -> Iterator[TextFile]:
    """A file, or standard input for None or "-". To `reread` a pipe, it is first copied to disk."""
    piped = path is None or str(path) == "-"
    name = "standard input" if piped else str(path)
    with ExitStack() as stack:
        try:
            raw: IO[bytes] = stack.enter_context(
                open(sys.stdin.fileno() if piped else name, "rb", closefd=not piped)
            )
            if reread and not raw.seekable():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(raw, copy)
                copy.seek(0)
                raw = copy
        except OSError as error:
            raise CutawayError(f"Cannot read {name}: {error.strerror or error}.") from None
        yield TextFile(raw, name, encoding)
