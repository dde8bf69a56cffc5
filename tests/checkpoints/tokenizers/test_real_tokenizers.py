"""Token ids equal transformers', whichever files the tokenizer comes in."""

import shutil
from itertools import product
from pathlib import Path

import pytest
import transformers
from oracle import edit_json

import cutaway
from cutaway.checkpoints.source import resolve
from cutaway.checkpoints.tokenizers.long_text import stream_ids
from cutaway.checkpoints.tokenizers.reading import read_tokenizer

PROSE = (Path(__file__).parents[2] / "prose.txt").read_text()
TEXTS = [
    "",
    " Hello,  World!\n",
    "Éire and Hokkaidō",
    "caf\u00e9 cafe\u0301",
    "東京 🦙",
    "a\x00b\u200b\tc",
    "x [MASK] <mask> <|endoftext|> y",
    "The <extra_id_0> walks  in<extra_id_99>. </s> ",
    "def f():\n        return |||EMAIL_ADDRESS|||  <|padding|>",
    PROSE,
]
NAMES = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "google/flan-t5-small",
    "sentence-transformers/all-mpnet-base-v2",
]
WHOLE_FILES = ["EleutherAI/pythia-70m", "answerdotai/ModernBERT-base"]  # they have only a tokenizer.json


def folder_of(name):
    return resolve(name).location.tokenizer().folder


@pytest.mark.parametrize(
    ("name", "whole_file"), [*product(NAMES, [True, False]), *product(WHOLE_FILES, [True])]
)
def test_ids_and_segments_equal_transformers(tmp_path, name, whole_file):
    skipped = ["*.safetensors"] if whole_file else ["*.safetensors", "tokenizer.json"]
    ours = read_tokenizer(
        shutil.copytree(folder_of(name), tmp_path / "copy", ignore=shutil.ignore_patterns(*skipped))
    )
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "copy")
    for text in TEXTS:
        assert ours.encode(text).ids == theirs(text).input_ids, text
    pair, expected = ours.encode("Is it?", "It is."), theirs("Is it?", "It is.")
    assert pair.ids == expected.input_ids
    if "bert-base-" in name:
        assert pair.type_ids == expected.token_type_ids


@pytest.mark.parametrize("whole_file", [True, False])
@pytest.mark.parametrize(
    "flags",
    [
        {"do_lower_case": True, "strip_accents": False},
        {"do_lower_case": False, "strip_accents": True},
        {"tokenize_chinese_chars": False},
    ],
    ids=str,
)
def test_each_flag_of_berts_normaliser_is_honoured(tmp_path, flags, whole_file):
    """A tokenizer.json that says otherwise gives way to the flags, as it does in transformers."""
    skipped = ["*.safetensors"] if whole_file else ["*.safetensors", "tokenizer.json"]
    folder = shutil.copytree(folder_of(NAMES[2]), tmp_path / "copy", ignore=shutil.ignore_patterns(*skipped))
    usual = read_tokenizer(folder)
    edit_json(folder / "tokenizer_config.json", **flags)
    ours, expected = (
        read_tokenizer(folder),
        transformers.AutoTokenizer.from_pretrained(folder)(TEXTS).input_ids,
    )
    assert [ours.encode(text).ids for text in TEXTS] == expected != [usual.encode(text).ids for text in TEXTS]


def test_a_generic_tokenizer_keeps_to_its_file_whatever_the_flags(tmp_path):
    read_tokenizer(folder_of(NAMES[2])).save(tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", do_lower_case=True)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[1]).input_ids
    assert read_tokenizer(tmp_path).encode(TEXTS[1]).ids == expected


@pytest.mark.parametrize("name", NAMES + WHOLE_FILES)
def test_a_saved_tokenizer_gives_transformers_the_same_ids(tmp_path, name):
    model = cutaway.create("tiny-gpt:layers=1,width=8", tokenizer=name)
    model.save(tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert [theirs(text).input_ids for text in TEXTS] == [model.tokenize(text) for text in TEXTS]


def test_padding_and_truncation_in_the_file_are_cleared():
    tokenizer = read_tokenizer(folder_of("sentence-transformers/all-MiniLM-L6-v2"))
    assert [len(tokenizer.encode(text).ids) for text in ("hi", "hi " * 200)] == [3, 202]


@pytest.mark.parametrize("name", NAMES[:2])
def test_a_text_read_in_pieces_has_the_tokens_of_the_whole(name):
    tokenizer, text = read_tokenizer(folder_of(name)), "\n\n ".join(TEXTS) * 30
    pieces = (text[start : start + 777] for start in range(0, len(text), 777))
    assert list(stream_ids(tokenizer, pieces)) == tokenizer.encode(text, special=False).ids


def test_text_that_is_not_unicode_is_refused():
    with pytest.raises(cutaway.CutawayError, match="not valid Unicode at character 3"):
        read_tokenizer(folder_of(NAMES[0])).encode("caf\udce9")
