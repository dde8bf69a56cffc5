"""The bytes and the name of every token, even one that is only part of a character."""

import re

from tokenizers import decoders

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer

# A byte-level vocabulary writes a printable byte as itself, and the others, in order, from U+0100 up.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_BYTE = {0x100 + index: byte for index, byte in enumerate(_UNPRINTABLE)}


def token_bytes(tokenizer: Tokenizer, token: int) -> bytes:
    """A token's UTF-8 bytes, which may be only part of a character."""
    piece = tokenizer.piece(token)
    if "\N{REPLACEMENT CHARACTER}" in piece:
        stored = str(tokenizer.core.id_to_token(token))
        if match := re.fullmatch(r"<0x([0-9A-F]{2})>", stored):
            return bytes.fromhex(match[1])
        if isinstance(tokenizer.core.decoder, decoders.ByteLevel):
            return stored.translate(_TO_BYTE).encode("latin-1", "replace")
    return piece.encode()


def token_name(tokenizer: Tokenizer | None, token: int) -> str:
    """How a token is shown to people. `ModelTokenizer.token_name` gives the rules."""
    if tokenizer is None:
        name = None
    elif token in tokenizer.special_ids or isinstance(tokenizer.core.decoder, decoders.WordPiece):
        name = tokenizer.core.id_to_token(token)
    else:
        name = token_bytes(tokenizer, token).decode(errors="backslashreplace")
    return name or f"#{token}"
