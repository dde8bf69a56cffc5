"""Parallel text: how it is read, framed, checked and packed."""

import corpora
import numpy as np
import pytest
import torch
from corpora import BERT, GPT, TRANSFORMER, parallel_files, prepared, table, train

from cutaway import CutawayError
from cutaway.training.data.batches import packed
from cutaway.training.data.examples import Example

PAIRS = [(f"one {letter}", f"eins {letter}") for letter in "abcdefghijkl"]


def texts(tokenizer, *splits):
    """Each example's source, what the decoder reads, and what it should predict."""
    examples = (split.fixed(index) for split in splits for index in range(len(split)))
    return sorted(
        tuple(tokenizer.decode(ids.tolist()) for ids in (one.source.ids, one.ids, one.targets))
        for one in examples
    )


def framed(pairs):
    return sorted((f"{source}</s>", f"<s>{target}", f"{target}</s>") for source, target in pairs)


def from_lines(folder, source, target, model=TRANSFORMER, **given):
    for name, text in (("a.en", source), ("a.de", target)):
        (folder / name).write_bytes(text.encode())
    return prepared(folder, model, folder / "a.en", target=[folder / "a.de"], tokenizer="char", **given)


@pytest.mark.parametrize("tokenizer", ["char", "bpe"])
@pytest.mark.parametrize("form", ["lines", "csv", "jsonl", "named columns"])
def test_every_form_gives_the_same_pairs_between_start_and_end_tokens(tmp_path, form, tokenizer):
    given = {}
    if form == "lines":
        file, *given["target"] = parallel_files(tmp_path / "a", PAIRS)
    elif form == "csv":
        file = table(tmp_path / "a.csv", "id,Target,Source", [(n, b, a) for n, (a, b) in enumerate(PAIRS)])
    elif form == "jsonl":
        file = corpora.json_lines_file(tmp_path / "a.jsonl", [{"source": a, "target": b} for a, b in PAIRS])
    else:
        file, given = table(tmp_path / "a.txt", "en,de", PAIRS), {"column": "en", "pair_column": "de"}
    record, vocabulary, *splits = prepared(tmp_path, TRANSFORMER, file, tokenizer=tokenizer, **given)
    assert texts(vocabulary, *splits) == framed(PAIRS)
    assert (record.plan["objective"], record.plan["label_smoothing"]) == ("seq2seq", 0.1)
    assert (record.trained_on, record.held_out) == (11, 1)


def test_blank_lines_do_not_shift_the_alignment(tmp_path):
    with pytest.warns(UserWarning) as caught:
        _, tokenizer, *splits = from_lines(tmp_path, "a\n\nc\n\ne\nf\n\n\n", "A\r\nB\r\n \r\n\r\nE\r\nF")
    assert texts(tokenizer, *splits) == framed([("a", "A"), ("e", "E"), ("f", "F")])
    assert [str(one.message).partition("having ")[2] for one in caught] == ["no source: 1.", "no target: 1."]


def test_a_line_ends_only_at_a_line_end_and_is_never_read_as_a_table(tmp_path):
    pairs = [('"a,b', "A\u2028B"), ("c\x0cd", "{C\tD}"), ("e,f", "E\x85F")]
    _, tokenizer, *splits = from_lines(tmp_path, *("\n".join(side) for side in zip(*pairs, strict=True)))
    assert texts(tokenizer, *splits) == framed(pairs)


@pytest.mark.parametrize(("sources", "targets"), [(1200, 1199), (3, 5), (2, 0)])
def test_files_of_unequal_length_are_refused_with_both_numbers(tmp_path, sources, targets):
    with pytest.raises(CutawayError, match=rf"a.en has {sources:,} lines, but \S+a.de has {targets:,}\."):
        from_lines(tmp_path, "a\n" * sources, "b\n" * targets)


def test_the_translations_of_one_source_are_held_out_together(tmp_path):
    pairs = [(f"source {number}", target) for target in "ABC" for number in range(20)]
    _, tokenizer, *splits = prepared(tmp_path, TRANSFORMER, table(tmp_path / "a.csv", "source,target", pairs))
    seen, held_out = ({source for source, _, _ in texts(tokenizer, split)} for split in splits)
    assert (len(seen), len(held_out)) == (18, 2)


def test_a_side_that_is_too_long_is_refused_with_its_place_and_length(tmp_path):
    fits = "a\n" + "x" * 31
    from_lines(tmp_path, fits, fits)
    with pytest.raises(CutawayError, match=r"a.en, line 2: the source has 33 tokens, but the limit is 32\."):
        from_lines(tmp_path, fits + "x", fits)
    with pytest.raises(CutawayError, match=r"a.de, line 2: the target has 33 tokens, but the limit is 32\."):
        from_lines(tmp_path, fits, fits + "x")


def test_a_source_that_is_cut_keeps_its_end_token_and_a_target_does_not(tmp_path):
    with pytest.warns(UserWarning, match="(source|target)s cut to 4 tokens: 1"):
        _, tokenizer, *splits = from_lines(tmp_path, "abcdef\nab", "AB\nABCDEF", tokens=4)
    assert texts(tokenizer, *splits) == [("ab</s>", "<s>ABC", "ABCD"), ("abc</s>", "<s>AB", "AB</s>")]


@pytest.mark.parametrize(
    ("model", "file", "options", "message"),
    [
        (GPT, "a.en", {"target": "a.de"}, r"`target` .* has 0 encoder layers: all of its layers \(2\)"),
        (BERT, "a.csv", {"objective": "seq2seq"}, "it has 0 encoder layers"),
        (TRANSFORMER, "a.en", {"objective": "causal"}, "causal objective, since it is an encoder-decoder"),
        (TRANSFORMER, "a.en", {"objective": "masked"}, "masked objective, since it is an encoder-decoder"),
        (TRANSFORMER, "a.en", {}, "a.en is plain text.*`target`"),
        (TRANSFORMER, "a.csv", {"validation": "a.en"}, "a.en is plain text.*`validation_target`"),
        (TRANSFORMER, "a.csv", {"validation_target": "a.de"}, "names 1 file, for 0 validation files"),
        (TRANSFORMER, "a.en", {"target": ["a.de", "a.de"]}, "names 2 files, for 1 training file"),
        (TRANSFORMER, "a.en", {"target": "b.de"}, "Cannot read b.de"),
        (TRANSFORMER, "a.en", {"target": "a.de", "column": "en"}, "whole lines are read"),
        (TRANSFORMER, "a.en", {"target": "a.de", "objective": "classify"}, "targets goes with"),
        (TRANSFORMER, "a.csv", {"objective": "seq2seq", "label_column": "target"}, "with `pair_column`"),
        (TRANSFORMER, "a.csv", {"column": "target"}, "both a source and its target"),
        (TRANSFORMER, "reviews.csv", {}, "no column 'source'.*`objective=\"classify\"`"),
        (TRANSFORMER, "more.csv", {}, "would ignore 'context'.*source from 'source'; target from 'target'"),
        (TRANSFORMER, "a.csv", {"tokenizer": "bert-base-uncased", "tokens": 9}, "has no end token"),
        (TRANSFORMER, "a.csv", {"tokens": 1}, "leave no room"),
        (TRANSFORMER, "a.csv", {"label_smoothing": 1.5}, "`label_smoothing`"),
    ],
)
def test_what_cannot_be_trained_is_refused_and_leaves_nothing(
    tmp_path, monkeypatch, model, file, options, message
):
    monkeypatch.chdir(tmp_path)
    parallel_files(tmp_path / "a", PAIRS)
    corpora.reviews(tmp_path / "reviews.csv")
    table(tmp_path / "a.csv", "source,target", PAIRS)
    table(tmp_path / "more.csv", "source,target,context", [(a, b, f"{a} and more") for a, b in PAIRS])
    with pytest.raises(CutawayError, match=message):
        train(model, file, "run", steps=1, **options)
    assert not (tmp_path / "run").exists()


def test_little_of_a_batch_of_sentence_pairs_is_padding():
    """With one pair in each row, over half would be."""
    random = np.random.default_rng(0)
    sources = random.lognormal(2.8, 0.35, 128)
    targets = sources * random.lognormal(0.1, 0.2, 128)

    def example(length, source=None):
        places = np.arange(int(length))
        return Example(places, places, places, 0 * places, source=source)

    examples = [example(target, example(source)) for source, target in zip(sources, targets, strict=True)]
    batch = packed(examples, torch.device("cpu"), has_encoder=True)
    assert batch.size == sources.astype(int).sum() + targets.astype(int).sum()
    assert batch.size > 0.85 * (batch.ids.numel() + batch.source.ids.numel())
