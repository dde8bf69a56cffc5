"""A name for every token, even one that is only part of a character."""

import re
from functools import cache

from tokenizers import decoders

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer

# A byte-level vocabulary writes a printable byte as itself, and the others, in order, from U+0100 up.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_BYTE = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


class Spelling:
    """The bytes and the label of each token.

    Attributes:
        bytes: Gives a token's UTF-8 bytes, which may be only part of a character.
        label: Gives its text, or "bytes:" and its bytes if they are not whole characters.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.bytes = cache(self._bytes)
        self.label = cache(self._label)

    def _bytes(self, token: int) -> bytes:
        piece = self._tokenizer.piece(token)
        if "\N{REPLACEMENT CHARACTER}" in piece:
            stored = str(self._tokenizer.core.id_to_token(token))
            if match := re.fullmatch(r"<0x([0-9A-F]{2})>", stored):
                return bytes.fromhex(match[1])
            if isinstance(self._tokenizer.core.decoder, decoders.ByteLevel):
                return stored.translate(_TO_BYTE).encode("latin-1", "replace")
        return piece.encode()

    def _label(self, token: int) -> str:
        try:
            return self.bytes(token).decode() or by_id(token)
        except UnicodeDecodeError:
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in self.bytes(token))


def by_id(token: int) -> str:
    """The label of a token that has no text, or whose text another token shares."""
    return f"token_id:{token}"
