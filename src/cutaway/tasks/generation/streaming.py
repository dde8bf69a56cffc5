"""From tokens, one at a time, to text that will not have to be taken back."""

from collections.abc import Callable, Sequence

from cutaway.tasks.generation.prefixes import shared_length

_CONTEXT = range(4, 9)  # how many prompt tokens may be decoded along with the first new one
_BROKEN = "\N{REPLACEMENT CHARACTER}"


class TextStream:
    """Holds back the bytes of an unfinished character, and whatever may be the start of a stop string."""

    def __init__(
        self, decode: Callable[[list[int]], str], prompt: Sequence[int], stops: Sequence[str]
    ) -> None:
        self.stopped = False
        self._decode = decode
        self._stops = stops
        # New tokens are decoded after some old ones, or a word would lose the space before it.
        # They must begin with a whole character: some decoders give up on a run of bytes that does not.
        tails = [list(prompt[-count:]) for count in _CONTEXT]
        self._old = next((tail for tail in tails if not decode(tail).startswith(_BROKEN)), tails[0])
        self._new: list[int] = []
        self._held = ""

    def push(self, token: int) -> str:
        self._new.append(token)
        text = self._pending()
        if not text or text.endswith(_BROKEN):
            return ""
        self._old, self._new = self._new, []
        return self._release(text, final=False)

    def flush(self) -> str:
        return "" if self.stopped else self._release(self._pending(), final=True)

    def _pending(self) -> str:
        before, after = self._decode(self._old), self._decode(self._old + self._new)
        if not after.startswith(before.rstrip(_BROKEN)):  # a broken byte has spoilt those before it
            return self._decode(self._new)
        return after[shared_length(before, after) :]

    def _release(self, text: str, final: bool) -> str:
        text = self._held + text
        if matches := [text.index(stop) for stop in self._stops if stop in text]:
            self.stopped = True
            return text[: min(matches)]
        starts = () if final else range(len(text))
        cut = next(
            (start for start in starts if any(stop.startswith(text[start:]) for stop in self._stops)),
            len(text),
        )
        self._held = text[cut:]
        return text[:cut]
