"""A text that is tokenised in pieces has the tokens that the tokenizers library gives for the whole."""

import random
from functools import cache
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Regex, pre_tokenizers

from cutaway import CutawayError
from cutaway.checkpoints.tokenizers import long_text
from cutaway.checkpoints.tokenizers.long_text import first_ids, has_over, last_ids, stream_ids, stream_tokens
from cutaway.checkpoints.tokenizers.special_tokens import encode_input
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer

PROSE = (Path(__file__).parents[2] / "prose.txt").read_text()
PIECE, LENGTH = 1500, 7001
# For each kind: a real tokenizer, and a pre-tokenizer to put in place of its own.
KINDS = {
    "WordPiece": ("google-bert/bert-base-uncased", None),
    "Unigram": ("FacebookAI/xlm-roberta-base", None),
    "BPE": ("FacebookAI/roberta-base", None),
    "BPE that adds a space and has no words": (
        "FacebookAI/roberta-base",
        pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False),
    ),
    "BPE with digits in threes": (
        "FacebookAI/roberta-base",
        pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}{1,3}|\s*\n+|\s+(?!\S)"), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        ),
    ),
}


def jumble(parts, count=LENGTH):
    return "".join(random.Random(0).choices(parts, k=count))


TEXTS = {
    "prose": PROSE * 2,
    "Chinese": jumble("日本和美国的首都是北京", 4000),
    "emoji": jumble("🦙😀👍🏽\u200d", 4000),
    "one enormous word": jumble("abcdefgh"),
    "one letter": "x " + "a" * LENGTH + " y",
    "one syllable": "ha" * (LENGTH // 2),
    "a character that is normalised to three": "…" * 4441,
    "a rule": "Title " + "-" * LENGTH + "\n",
    "digits": jumble("0123456789"),
    "spaces": "a" + " " * LENGTH + "b",
    "spaces that a mask swallows": "a" + " " * LENGTH + "<mask> b",
    "mixed white space": "a" + jumble(" \n\t") + "b",
    "mixed white space that a mask swallows": "a" + jumble(" \n\t") + "<mask> b",
    "a word around ignored characters": "a" + "\0" * LENGTH + "b",
    "added tokens": jumble(["<mask>", "[SEP]", "</s>", " ", "a"], 2000),
}


@cache
def tokenizer_of(kind):
    name, pre_tokenizer = KINDS[kind]
    core = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    if pre_tokenizer:
        core.pre_tokenizer = pre_tokenizer
    return Tokenizer(core, {})


def whole(tokenizer, text):
    encoding = tokenizer.core.encode(text, add_special_tokens=False)
    words = encoding.word_ids
    return [
        (token, start, end, index == 0 or words[index] != words[index - 1])
        for index, (token, (start, end)) in enumerate(zip(encoding.ids, encoding.offsets, strict=True))
    ]


@pytest.fixture(autouse=True)
def _short_pieces(monkeypatch):
    monkeypatch.setattr(long_text, "PIECE", PIECE)


@pytest.mark.parametrize("kind", KINDS)
def test_ids_offsets_and_words_are_those_of_the_whole(kind):
    for name, text in TEXTS.items():
        assert list(stream_tokens(tokenizer_of(kind), text)) == whole(tokenizer_of(kind), text), name


UNITS = ["a", "ab", " ", "\n", "7", "-", "日本", "🦙", "<mask>", "[SEP]", "The end. ", "\0", "é"]


@settings(max_examples=25)
@given(
    st.sampled_from(list(KINDS)),
    st.lists(
        st.tuples(st.sampled_from(UNITS), st.sampled_from([1, 2, 99, 700, 2501])), min_size=2, max_size=6
    ),
    st.integers(100, 5000),
)
def test_runs_of_anything_may_meet_anywhere_in_blocks_of_any_size(kind, runs, size):
    text = "".join(unit * (1 + count // len(unit)) for unit, count in runs)
    blocks = [text[start : start + size] for start in range(0, len(text), size)]
    assert list(stream_tokens(tokenizer_of(kind), blocks)) == whole(tokenizer_of(kind), text)


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram", "BPE"])
@pytest.mark.parametrize("unit", ["a", " "])
def test_the_library_is_never_given_much_at_once(monkeypatch, kind, unit):
    tokenizer, lengths = tokenizer_of(kind), []

    def recording(text, **options):
        lengths.append(len(text))
        return Tokenizer.encode(tokenizer, text, **options)

    monkeypatch.setattr(tokenizer, "encode", recording)
    list(stream_ids(tokenizer, unit * 40_000))
    assert max(lengths) < 10_000


def test_the_ends_of_a_text_and_whether_it_fits():
    tokenizer = tokenizer_of("BPE")
    ids = tokenizer.core.encode(PROSE * 2, add_special_tokens=False).ids
    assert (first_ids(tokenizer, PROSE * 2, 700), last_ids(tokenizer, PROSE * 2, 700)) == (
        ids[:700],
        ids[-700:],
    )
    assert has_over(tokenizer, PROSE * 2, len(ids) - 1) and not has_over(tokenizer, PROSE * 2, len(ids))


@pytest.mark.parametrize("kind", ["WordPiece", "Unigram", "BPE"])
def test_special_tokens_and_segments_are_the_tokenizers_own(kind):
    tokenizer = tokenizer_of(kind)
    for texts in [(PROSE,), ("Who?", PROSE), ("", "")]:
        expected = tokenizer.core.encode(*texts)
        assert encode_input(tokenizer, *texts)[:2] == (expected.ids, expected.type_ids)


def test_a_text_that_cannot_be_split_is_refused_before_it_fills_the_memory(monkeypatch):
    monkeypatch.setattr(long_text, "_MAX_BUFFER", 20_000)
    # Each lone space matters, and lies deep in a stretch that has no token.
    text = ("a" + "\0" * 2000 + " " + "\0" * 2000) * 20
    with pytest.raises(CutawayError, match="nowhere to split"):
        list(stream_ids(tokenizer_of("WordPiece"), text))
