"""Marian's two SentencePiece models and one vocabulary give transformers' ids, on both sides."""

import pickle
import random

import pytest
import transformers
from vocabularies import LINES, vocabulary_files, write_files

from cutaway import CutawayError
from cutaway.checkpoints.tokenizers.long_text import stream_ids
from cutaway.checkpoints.tokenizers.reading import read_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

PARTS = [
    ">>de<<",
    ">>xx<<",
    ">>",
    "<<",
    "</s>",
    "<unk>",
    "<pad>",
    "Zork",
    " ",
    "  ",
    "\n",
    "the",
    " Room 365",
]
PARTS += ["Éire", "cafe\u0301", "東京", "日本語", "語", "🦙", "ｚork", "ﬁ", "\0", "▁the"]
_DRAW = random.Random(0)
TEXTS = ["", " ", ">>fr<< Hello", *LINES[:20], *(line[::-1] for line in LINES[:20])]
TEXTS += ["".join(_DRAW.choices(PARTS, k=_DRAW.randrange(1, 9))) for _ in range(300)]


@pytest.fixture
def folder(tmp_path):
    return write_files(
        tmp_path / "in", vocabulary_files("marian") | {"config.json": {"model_type": "marian"}}
    )


def assert_alike(ours, theirs):
    source, target = theirs(TEXTS).input_ids, theirs(text_target=TEXTS).input_ids
    assert [ours.encode(text).ids for text in TEXTS] == source
    assert [ours.target.encode(text).ids for text in TEXTS] == target != source
    assert ours.encode("Is it?", "It is.").ids == theirs("Is it?", "It is.").input_ids


@pytest.mark.parametrize("added", [False, True])
def test_both_sides_equal_transformers_before_and_after_saving(tmp_path, folder, added):
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    if added:
        theirs.add_tokens(["Zork"])
        theirs.save_pretrained(folder)
    ours = read_tokenizer(folder)
    assert_alike(ours, theirs)
    assert_alike(pickle.loads(pickle.dumps(ours)), theirs)
    for model_type in ("marian", "cutaway"):
        copy = write_files(tmp_path / model_type, {"config.json": {"model_type": model_type}})
        ours.target.save(copy, model_type)
        assert_alike(read_tokenizer(copy), theirs)
        assert_alike(ours, transformers.AutoTokenizer.from_pretrained(copy))


def test_offsets_count_characters_and_decoding_gives_the_text_back(folder):
    tokenizer, text = read_tokenizer(folder), ">>de<< Éire 東京 in café"
    encoding = tokenizer.encode(text, special=False)
    assert [text[start:end] for start, end in encoding.offsets] == [
        token.replace("▁", " ") if index != 1 else token.removeprefix("▁")
        for index, token in enumerate(encoding.tokens)
    ]
    assert tokenizer.decode(encoding.ids) == text


def test_a_long_text_read_in_pieces_has_the_tokens_of_the_whole(folder):
    text = ">>de<< " + " ".join(LINES * 12)
    assert len(text) > 40_000
    expected = transformers.AutoTokenizer.from_pretrained(folder)(text, add_special_tokens=False).input_ids
    assert list(stream_ids(read_tokenizer(folder), text)) == expected


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"target.spm": None}, "needs target.spm too"),
        ({"source.spm": b"junk"}, "source.spm is not a whole SentencePiece model"),
        ({"vocab.json": {"a": 0}}, "lacks the unk_token"),
        ({"tokenizer_config.json": {"separate_vocabs": True}}, "separate_vocabs is not supported"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(folder, files, fault):
    for name, content in files.items():
        (folder / name).unlink() if content is None else write_files(folder, files)
    with pytest.raises(CutawayError, match=fault):
        read_tokenizer(folder)
