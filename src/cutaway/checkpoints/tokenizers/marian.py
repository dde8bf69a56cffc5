"""Marian's tokenizer: a SentencePiece model for each language, and one vocabulary that numbers the pieces.

The vocabulary may lack some of a model's pieces, and has others that the model must never choose. No
tokenizer.json can say that, so SentencePiece itself splits the text.
"""

import json
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import tokenizers
from tokenizers import Encoding

from cutaway.checkpoints.folder import MARIAN_SPLITTERS
from cutaway.checkpoints.tokenizers.classes import MARIAN
from cutaway.checkpoints.tokenizers.sentencepiece_files import SPACE, read_model
from cutaway.checkpoints.tokenizers.settings import Settings
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError

_Piece = tuple[str, int, int]  # its text in the vocabulary, and where it starts and ends in characters


class MarianTokenizer(Tokenizer):
    """Its `core` holds the vocabulary and finds the special tokens, but splits no other text.

    `models` holds the bytes of the source's SentencePiece model and of the target's, and `side` says which of
    them splits its texts.
    """

    def __init__(self, core: tokenizers.Tokenizer, settings: Settings, models: list[bytes], side: int = 0):
        from sentencepiece import SentencePieceProcessor

        super().__init__(core, settings)
        self._models = models
        self._splitter = SentencePieceProcessor(model_proto=models[side])
        self._added = {index: token.content for index, token in core.get_added_tokens_decoder().items()}

    @cached_property
    def target(self) -> Tokenizer:
        return MarianTokenizer(self.core, self.settings, self._models, side=1)

    def _encode(self, text: str, pair: str | None, special: bool) -> Encoding:
        second = None if pair is None else self._encoding(pair)
        return self.core.post_process(self._encoding(text), second, special)

    def _encoding(self, text: str) -> Encoding:
        pieces, unknown = list(self._pieces(text)), self.special_id("unk_token")
        ids = [self.core.token_to_id(piece) for piece, _, _ in pieces]
        # The library has no other way to make an Encoding of given tokens.
        fields = {
            "ids": [unknown if token is None else token for token in ids],
            "tokens": [piece for piece, _, _ in pieces],
            "offsets": [offsets for _, *offsets in pieces],
            "words": list(accumulate(int(piece.startswith(SPACE)) for piece, _, _ in pieces)),
            **dict.fromkeys(("type_ids", "special_tokens_mask"), [0] * len(ids)),
            "attention_mask": [1] * len(ids),
        }
        encoding = Encoding()
        encoding.__setstate__(json.dumps(json.loads(encoding.__getstate__()) | fields).encode())
        return encoding

    def _pieces(self, text: str) -> Iterator[_Piece]:
        runs = self.core.encode(text, add_special_tokens=False)  # the added tokens, and the text between
        for token, (start, end) in zip(runs.ids, runs.offsets, strict=True):
            run = text[start:end]
            if self._added.get(token) in (run, run.strip()):
                yield self._added[token], start, end
                continue
            if run.startswith(">>") and "<<" in run:  # a code such as >>de<< names the target's language
                length = run.index("<<") + 2
                yield run[:length], start, start + length
                run, start = run[length:], start + length
            yield from self._split(run, start)

    def _split(self, text: str, start: int) -> Iterator[_Piece]:
        from sentencepiece.sentencepiece_pb2 import SentencePieceText  # type: ignore[attr-defined]

        split = SentencePieceText.FromString(self._splitter.encode(text, out_type="serialized_proto"))
        data, done = text.encode(), 0  # SentencePiece counts bytes
        for piece in split.pieces:
            start += len(data[done : piece.begin].decode())
            end = start + len(data[piece.begin : piece.end].decode())
            yield piece.piece, start, end
            start, done = end, piece.end

    def _files(self, settings: Settings) -> dict[str, bytes]:
        texts = {
            "vocab.json": json.dumps(self.core.get_vocab(with_added_tokens=False), sort_keys=True),
            "tokenizer_config.json": json.dumps(settings | {"tokenizer_class": MARIAN.name}, indent=2),
        }
        files = dict(zip(MARIAN_SPLITTERS, self._models, strict=True))
        return files | {name: text.encode() for name, text in texts.items()}


def read_marian(folder: Path, core: tokenizers.Tokenizer, settings: Settings) -> MarianTokenizer:
    if settings.get("separate_vocabs"):
        raise CutawayError(
            "separate_vocabs is not supported. Use a model with one vocabulary for both sides."
        )
    for name in MARIAN_SPLITTERS:
        if not (folder / name).exists():
            raise CutawayError(f"its class is {MARIAN.name}, which needs {name} too. Add the missing file.")
    models = [read_model(folder / name, "Fetch it again.").SerializeToString() for name in MARIAN_SPLITTERS]
    return MarianTokenizer(core, settings, models)
