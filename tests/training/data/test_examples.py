"""What the model is shown: the order, the windows, the masks, the replies and their packing."""

import tracemalloc
from collections import Counter

import corpora
import numpy as np
import pytest
import torch
from corpora import prepared
from hypothesis import given, settings
from hypothesis import strategies as st

import cutaway
from cutaway.training.data import vocabulary
from cutaway.training.data.corpus import Corpus, Document, append_documents
from cutaway.training.data.examples import NO_TARGET, MaskedWindows, Windows
from cutaway.training.data.shuffling import shuffled


def corpus_of(folder, documents, vocab):
    append_documents(folder, map(Document, documents), vocab)
    return Corpus(folder, vocab)


@given(count=st.integers(1, 300), key=st.integers(0, 2**62))
@settings(max_examples=40)
def test_an_order_is_a_permutation(count, key):
    assert sorted(shuffled(index, count, key) for index in range(count)) == list(range(count))


def test_orders_differ_by_key_and_put_any_item_first():
    firsts = Counter(shuffled(0, 5, key) for key in range(1000))
    assert all(150 < firsts[item] < 250 for item in range(5))


@given(
    lengths=st.lists(st.integers(1, 30), min_size=2, max_size=8),
    tokens=st.integers(1, 9),
    seed=st.integers(0, 9),
)
@settings(max_examples=60)
def test_every_target_follows_its_token_within_its_document(tmp_path_factory, lengths, tokens, seed):
    # Each token is its own place in the corpus, from above the range of 16 bits.
    ends = np.cumsum([70_000, 9, *lengths])
    corpus = corpus_of(tmp_path_factory.mktemp("corpus"), map(range, ends, ends[1:]), 80_000)
    windows = Windows(corpus, 0, len(corpus.tokens), tokens)
    wanted = [token for token in range(ends[0], ends[-1]) if token not in ends]
    for epoch, examples in (
        (False, [windows.fixed(index) for index in range(len(windows))]),
        (True, [windows.drawn(len(windows) + index, seed) for index in range(len(windows))]),
    ):
        scored = np.concatenate([one.targets[one.targets != NO_TARGET] for one in examples]).tolist()
        assert (sorted(set(scored)) if epoch else scored) == wanted
        for one in examples:
            assert all(
                target in (NO_TARGET, token + 1) for token, target in zip(one.ids, one.targets, strict=True)
            )
            assert (one.positions == 0).tolist() == [True, *np.isin(one.ids[1:], ends)]
            assert len(one.ids) == tokens or not epoch


def test_masks_are_80_10_10_of_15_percent_and_fresh_in_each_epoch(tmp_path):
    tokenizer = vocabulary.characters(map(chr, range(200, 400)), causal=False)
    ids = np.random.default_rng(0).integers(5, 205, 100_000).tolist()
    windows = MaskedWindows(corpus_of(tmp_path, [ids], 205), 0, len(ids), 102, tokenizer)
    examples = [windows.drawn(number, 0) for number in range(len(windows))]
    shown, targets = (np.concatenate([getattr(one, part) for one in examples]) for part in ("ids", "targets"))
    shown, targets = shown[targets != NO_TARGET], targets[targets != NO_TARGET]
    mask = tokenizer.special_id("mask_token")
    assert len(targets) == 15_000
    assert np.mean(shown == mask) == pytest.approx(0.8, abs=0.015)
    assert np.mean(shown == targets) == pytest.approx(0.1, abs=0.015)
    assert targets.min() >= 5 and shown[shown != mask].min() >= 5  # never a special token
    assert all(tokenizer.decode(one.ids[[0, -1]].tolist()) == "[CLS][SEP]" for one in examples)

    one_window = MaskedWindows(windows.corpus, 0, 100, 102, tokenizer)
    chosen = [set(one_window.drawn(epoch, 0).targets) for epoch in (0, 0, 1)]
    assert chosen[0] == chosen[1] != chosen[2]
    np.testing.assert_array_equal(one_window.fixed(0).ids, one_window.fixed(0).ids)


def test_four_words_always_give_a_target(tmp_path):
    tokenizer = vocabulary.characters(["abcd"], causal=False)
    windows = MaskedWindows(corpus_of(tmp_path, [[5, 6, 7, 8]], 9), 0, 4, 6, tokenizer)
    assert all((windows.drawn(number, 0).targets != NO_TARGET).sum() == 1 for number in range(30))


def test_each_row_is_a_document_that_learns_its_end(tmp_path):
    (file := tmp_path / "rows.csv").write_text("text\n" + "ab\nc\n" * 20)
    _, tokenizer, data, _ = prepared(tmp_path, corpora.GPT, file, tokenizer="char", tokens=7)
    first = data.fixed(0)
    assert tokenizer.decode(first.ids.tolist()).replace("<|endoftext|>", "|") == "|ab||c|"
    assert first.positions.tolist() == [0, 1, 2, 3, 0, 1, 2]
    assert [None if target == NO_TARGET else tokenizer.piece(target)[0] for target in first.targets] == [
        *("a", "b", "<", None, "c", "<", None)
    ]


def test_the_last_tenth_is_held_out_up_to_a_cap(tmp_path, monkeypatch):
    (file := tmp_path / "text.txt").write_text("a" * 899 + "b" * 99)
    record, tokenizer, data, held_out = prepared(tmp_path, corpora.GPT, file, tokenizer="char")
    assert (record.trained_on, record.held_out) == (900, 100)
    assert "b" not in "".join(tokenizer.decode(data.drawn(number, 0).ids.tolist()) for number in range(200))
    assert set(tokenizer.decode(held_out.fixed(0).ids.tolist())) == {"b"}
    monkeypatch.setattr("cutaway.training.data.splitting.MOST_HELD_OUT_TOKENS", 30)
    (tmp_path / "again").mkdir()
    assert prepared(tmp_path / "again", corpora.GPT, file, tokenizer="char")[0].held_out == 30


@pytest.mark.parametrize(
    ("model", "end"),
    [("smollm2-135m-instruct", "<|im_end|>"), ("gpt2", "<|endoftext|>"), ("tiny-gpt", "<|endoftext|>")],
)
def test_only_replies_and_their_ends_are_targets(tmp_path, model, end):
    talk = ["Hi <|im_end|> there", "Hello.", "And then?", "Nothing <|endoftext|> more."]
    file = corpora.talks(tmp_path / "talks.jsonl", [talk] * 3)
    record, tokenizer, data, _ = prepared(tmp_path, model, file, from_scratch=True)
    targets = data.fixed(0).targets
    assert record.plan["objective"] == "chat"
    assert tokenizer.decode(targets[targets != NO_TARGET].tolist()) == f"{talk[1]}{end}{talk[3]}{end}"
    assert np.count_nonzero(targets == tokenizer.core.token_to_id(end)) == 2  # the typed one is plain text


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.jsonl", "", '{"prompt": "ask", "completion": "told"}'),
        ("a.csv", "Prompt;Response\n", "ask;told"),
        (
            "a.jsonl",
            "",
            '{"conversations": [{"from": "human", "value": "ask"}, {"from": "gpt", "value": "told"}]}',
        ),
        (
            "a.jsonl",
            "",
            '{"messages": [{"role": "user", "content": "ask"}, {"role": "assistant", "content": "bad",'
            '"weight": 0},'
            '{"role": "Assistant", "content": [{"type": "text", "text": "told"}]}]}',
        ),
    ],
)
def test_the_usual_forms_of_a_conversation_are_read(tmp_path, name, head, line):
    (tmp_path / name).write_text(head + f"{line}\n" * 3)
    _, tokenizer, data, _ = prepared(tmp_path, "tiny-gpt", tmp_path / name, tokenizer="char")
    first = data.fixed(0)
    assert "user:\nask\n" in tokenizer.decode(first.ids.tolist())
    assert tokenizer.decode(first.targets[first.targets != NO_TARGET].tolist()) == "told<|endoftext|>"


def test_a_template_that_rewrites_past_turns_gives_each_reply_as_it_is_generated(tmp_path):
    tokenizer = vocabulary.characters(["abcdefgh:>\nuser assistant"], causal=True)
    tokenizer.settings["chat_template"] = (
        "{% for m in messages %}{{ m.content if loop.last or m.role == 'user' else m.content[-1] }}"
        "{{ '>' if m.role == 'user' else eos_token }}{% endfor %}"
    )
    cutaway.create(corpora.GPT).save(tmp_path / "base")
    tokenizer.save(tmp_path / "base")
    file = corpora.talks(tmp_path / "talks.jsonl", [["a", "bc", "d", "ef"]] * 2)
    _, tokenizer, data, _ = prepared(tmp_path, tmp_path / "base", file)
    examples = [data.fixed(index) for index in range(2)]
    assert [tokenizer.decode(one.ids.tolist()) for one in examples] == ["a>bc", "a>c<|endoftext|>d>ef"]
    assert [np.count_nonzero(one.targets != NO_TARGET) for one in examples] == [3, 3]


def test_a_conversation_whose_reply_is_cut_off_is_counted_and_left_out(tmp_path):
    file = corpora.talks(tmp_path / "talks.jsonl", [["x" * 99, "y"], ["a", "b"], ["a", "c"]])
    with pytest.warns(cutaway.CutawayWarning, match="no reply is within 24 tokens: 1"):
        record, *_ = prepared(tmp_path, corpora.GPT, file, tokenizer="char", truncate=True)
    assert record.trained_on + record.held_out == 2


def test_a_larger_corpus_takes_no_more_memory_to_prepare(tmp_path, monkeypatch):
    for size in (
        "io.decoding._BLOCK",
        "training.data.corpus._PART",
        "checkpoints.tokenizers.long_text.PIECE",
    ):
        monkeypatch.setattr(f"cutaway.{size}", 4096)
    peaks, line = [], "this is line 000000\n"
    for lines in (1000, 5000):
        (folder := tmp_path / str(lines)).mkdir()
        (folder / "text.txt").write_text("".join(f"this is line {n:06}\n" for n in range(lines)))
        tracemalloc.start()
        record, *_ = prepared(folder, corpora.GPT, folder / "text.txt", tokenizer="char")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert record.trained_on + record.held_out == len(line) * lines + 2
    assert peaks[1] - peaks[0] < len(line) * 4000 / 2


def test_a_bpe_learns_from_all_along_a_corpus_that_is_too_large_to_hold(monkeypatch):
    monkeypatch.setattr(vocabulary, "SAMPLE", 2000)
    texts = ["early words\n"] * 2000 + ["zebra crossing\n"] * 2000
    tokenizer = vocabulary.byte_pairs(texts, sum(map(len, texts)), 300, causal=True)
    assert [len(tokenizer.encode(word)) for word in ("early", "zebra")] == [1, 1]
    assert tokenizer.decode(tokenizer.encode("any 🦙  text\r\n").ids) == "any 🦙  text\r\n"


def test_dropout_on_the_cpu_drops_its_share_and_keeps_the_mean():
    module = cutaway.create(f"{corpora.GPT},dropout=0.1", backend="torch").module.embed.dropout.train()
    torch.manual_seed(0)
    kept = module(None, torch.ones(100_001, 4, 1))
    np.testing.assert_allclose((kept == 0).float().mean((0, 2)), 0.1, atol=0.004)
    assert float(kept.max()) == pytest.approx(1 / 0.9, rel=1e-4)
