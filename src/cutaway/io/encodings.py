"""From bytes to text, in an encoding that the user names or that chardet finds."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain

from cutaway.errors import CutawayError, warn

# What editors and spreadsheets write. With every encoding that it knows, chardet misreads more short files.
_CANDIDATES = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    *("gb18030", "big5hkscs", "mac-roman"),
)
_SAMPLE = 1 << 14  # bytes, which is as many as chardet's statistics use
# The sample ends sooner, with the line that brings it this many bytes beyond ASCII. More would seldom change
# chardet's answer, but might take in a stray byte, and one of those makes it rule out UTF-8.
_EVIDENCE = 32
# Of two confidences, a difference that means nothing. Then Windows-1252 wins, as by far the commonest.
_TIE = 0.02
# Below this confidence no encoding fits, unless there were only a few different bytes to judge by.
_NO_FIT, _FEW_BYTES = 0.01, 3
_ASCII = bytes(range(0x80))
_NOT_ASCII_TEXT = re.compile(rb"[^\x01-\x7f]")
# The middle of a long stretch of ASCII, which would fill the sample. Fours keep UTF-16 and UTF-32 aligned.
_LONG_ASCII = re.compile(rb"([\x01-\x7f]{64})(?:[\x01-\x7f]{4})+([\x01-\x7f]{64})")


class Decoder:
    """Decodes one file, a block at a time.

    ASCII lines mean the same in every encoding, and say nothing about which one is meant. So the choice
    waits for the first line that is not ASCII, however late it comes. It is made from the first lines of that
    kind, in that line's block or in the next `lookahead` bytes. `advice` ends the messages, and says what to
    do about a wrong choice.
    """

    def __init__(
        self, name: str, encoding: str | None, lookahead: int, advice: str = "name its `encoding`"
    ) -> None:
        self._name, self._lookahead, self._advice = name, lookahead, advice
        self._given = encoding is not None
        self.encoding = encoding if encoding is None else _checked(encoding)  # None while all is ASCII

    def decode(self, blocks: Iterator[bytes]) -> Iterator[str]:
        """The text from the file's start. A byte that is invalid becomes a lone surrogate."""
        if not self._given:
            for block in blocks:
                if found := _NOT_ASCII_TEXT.search(block):
                    line_start = block.rfind(b"\n", 0, found.start()) + 1
                    yield block[:line_start].decode("ascii")
                    blocks = chain([block[line_start:]], blocks)
                    break
                yield block.decode("ascii")
            else:
                return
        if self.encoding is None:
            sample, blocks = self._sampled(blocks)
            self.encoding = self._detected(sample)
        yield from codecs.iterdecode(blocks, self.encoding, "surrogateescape")

    def _sampled(self, blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
        """The lines to judge by, and the blocks again from where they were."""
        held = deque[bytes]()

        def lines() -> Iterator[bytes]:
            size = 0
            for block in blocks:
                held.append(block)
                if _NOT_ASCII_TEXT.search(block):
                    yield from filter(_NOT_ASCII_TEXT.search, io.BytesIO(block))
                size += len(block)
                if size >= self._lookahead and block[-1:].isascii():  # never in the middle of a character
                    return

        sample, evidence = bytearray(), 0
        for line in lines():
            sample += _LONG_ASCII.sub(rb"\1\2", line)
            evidence += len(line.translate(None, _ASCII))
            if evidence >= _EVIDENCE or len(sample) > _SAMPLE:
                break
        return bytes(sample), chain((held.popleft() for _ in range(len(held))), blocks)

    def _detected(self, sample: bytes) -> str:
        import chardet  # slow to import

        # A limit short of the sample tells chardet that the text goes on, as a line end of UTF-32 does.
        limit = min(len(sample.removesuffix(b"\n")), _SAMPLE)
        ranked = chardet.detect_all(
            sample,
            ignore_threshold=True,
            max_bytes=limit,
            include_encodings=_CANDIDATES,
            compat_names=False,
        )
        found, best = ranked[0], ranked[0]["confidence"]
        close = [one["encoding"] for one in ranked if best - one["confidence"] <= min(best / 2, _TIE)]
        encoding = "cp1252" if "cp1252" in close else found["encoding"]
        if encoding is None:
            raise CutawayError(
                f"{self._name} is not text, but seems to be binary ({found['mime_type']}). "
                f"Save or unpack it as text. If it is text already, {self._advice}."
            )
        if best < _NO_FIT and len(set(sample.translate(None, _ASCII))) > _FEW_BYTES:
            return "utf-8"  # which refuses the first byte that is invalid, and says where it is
        if not encoding.startswith("utf"):
            warn(
                f"{self._name} is not Unicode, and is read as {_usual_name(encoding)}, which gives "
                f"{_example(sample.decode(encoding, 'replace'))!r}. "
                f"If that is wrong, {self._advice}."
            )
        return encoding


def _checked(encoding: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(), encoding).encoding
    except (LookupError, ValueError):
        raise CutawayError(
            f"{encoding!r} is not an encoding. Try utf-8, cp1252, mac_roman or shift_jis."
        ) from None


def _usual_name(encoding: str) -> str:
    """As an editor's menu has it. Python takes these names too."""
    return {"cp932": "Shift-JIS (cp932)", "cp949": "EUC-KR (cp949)", "big5hkscs": "Big5-HKSCS"}.get(
        encoding, encoding.replace("cp125", "Windows-125")
    )


def _example(text: str) -> str:
    """Words by which a person can tell whether the encoding is right."""
    return " ".join(word for word in text.split() if not word.isascii())[:60]
