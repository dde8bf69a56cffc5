"""The methods that the command and the server are built on, used as their other callers would."""

from concurrent.futures import CancelledError
from contextlib import contextmanager

import numpy as np
import pytest
from oracle import real

import cutaway
from cutaway import CutawayError


@pytest.fixture(scope="module")
def gpt():
    return cutaway.create("tiny-gpt:layers=2,vocab=50257", tokenizer="gpt2", threads=1)


@pytest.fixture(scope="module")
def bert():
    return cutaway.create("tiny-bert:layers=1,vocab=30522", tokenizer="bert-base-uncased", threads=1)


def softmax(logits):
    weights = np.exp(logits.astype(np.float64) - logits.max())
    return weights / weights.sum()


def test_predictions_are_the_softmax_before_and_after_the_edits(gpt, tmp_path):
    edits = {"blocks.0.ffn": 0}
    found = gpt.predictions("Hello there", 3, edits=edits)
    before, after = (softmax(gpt.trace("Hello there", [], edits=one).logits[-1]) for one in ({}, edits))
    assert [row.id for row in found.rows[:3]] == np.argsort(-before)[:3].tolist()
    assert set(np.argsort(-after)[:3]) <= {row.id for row in found.rows}
    for row in found.rows:
        assert (row.before, row.after) == pytest.approx((before[row.id], after[row.id]), rel=1e-4)
    assert "zeroing blocks.0.ffn" in found.text(200)
    assert [row.position for row in gpt.predictions("Hello there", 1, positions=0).rows] == [0]
    found.save(tmp_path / "found.npz")
    assert np.load(tmp_path / "found.npz")["id"].tolist() == [row.id for row in found.rows]


def test_either_spelling_of_a_mask_can_be_inspected(bert, gpt):
    assert bert.trace("a <mask> b", []).tokens == ["[CLS]", "a", "[MASK]", "b", "[SEP]"]
    assert {row.position for row in bert.predictions("a", pair="<mask>").rows} == {3}
    assert "".join(gpt.trace("a <mask>", []).tokens) == "a <mask>"


def test_a_trace_expands_patterns_with_their_heads(gpt):
    trace = gpt.trace("Hello", "blocks.1.attn.weights")
    assert trace.match("blocks.*.attn.weights[1]") == ["blocks.1.attn.weights[1]"]


def test_the_tokenizer_gives_ids_offsets_and_special_tokens(bert, gpt):
    tokenizer = bert.tokenizer
    assert (tokenizer.prefix_ids, list(tokenizer.ids("Hello there")), tokenizer.suffix_ids) == (
        [101],
        [7592, 2045],
        [102],
    )
    assert list(tokenizer.offsets("Hello there")) == [(0, 5), (6, 11)]
    assert tokenizer.special_tokens["mask_token"] == tokenizer.token_name(103) == "[MASK]"
    assert b"".join(map(gpt.tokenizer.token_bytes, gpt.tokenizer.ids("歪 🦙"))) == "歪 🦙".encode()


def test_a_conversation_becomes_the_prompt_that_its_template_writes():
    model = real("smollm2-135m-instruct")
    messages = [{"role": "system", "content": "A"}, {"role": "user", "content": "B", "name": "C"}]
    assert model.detokenize(model.tokenizer.chat_ids(messages)) == (
        "<|im_start|>system\nA<|im_end|>\n<|im_start|>user\nB<|im_end|>\n<|im_start|>assistant\n"
    )
    assert not model.tokenizer.template_uses(messages, "name")


def test_a_system_message_that_the_template_would_drop_is_refused(gpt, tmp_path):
    gpt.save(tmp_path)
    (tmp_path / "chat_template.jinja").write_text(
        "{% for one in messages %}{% if loop.first or one.role != 'system' %}{{ one.content | upper }}"
        "{% endif %}{% endfor %}"
    )
    model = cutaway.load(tmp_path)
    system, user = ({"role": role, "content": role} for role in ("system", "user"))
    assert model.detokenize(model.tokenizer.chat_ids([system, user])) == "SYSTEMUSER"
    with pytest.raises(CutawayError, match=r"leave out messages\[2\]"):
        model.tokenizer.chat_ids([system, user, system])
    with pytest.raises(CutawayError, match=r"leave out messages\[1\]"):
        model.chat([user, system]).send("Hello")


def test_ids_embed_as_their_text_does(bert):
    assert np.array_equal(bert.embed_ids([bert.tokenize("a b")]), bert.embed(["a b"]))
    assert len(bert.embed_ids([])) == 0


def test_a_scheduler_keeps_owners_apart_unless_they_share_a_key(gpt):
    scheduler, prompt, reused = gpt.scheduler(keep=4), list(range(40)), []
    for owner, key in [("a", None), ("b", None), ("a", None), ("c", "key"), ("d", "key")]:
        scheduler.add(one := scheduler.prepare(prompt, owner=owner, cache_key=key, max_tokens=2, seed=1))
        for _ in range(3):  # a step too many does no harm, nor does removing one that has ended
            scheduler.step()
        scheduler.remove(one)
        assert one.completion() == gpt.generate(prompt, max_tokens=2, seed=1)
        reused.append(one.reused_tokens)
    assert reused == [0, 0, 39, 0, 39]


def test_an_alias_has_its_own_name_and_can_cancel_a_task_between_steps(gpt):
    steps = []

    @contextmanager
    def three_steps():
        if len(steps) == 3:
            raise CancelledError
        yield steps.append(None)

    alias = gpt.alias("writer", around_step=three_steps)
    with pytest.raises(CancelledError):
        alias.generate("Hello", max_tokens=9, ignore_eos=True)
    with pytest.raises(CutawayError, match=r"^writer cannot classify"):
        alias.require("classify")
    assert len(gpt.generate("Hello", max_tokens=9, ignore_eos=True).token_ids) == 9


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.tokenizer.token_bytes(-1), "token id"),
        (lambda model: model.tokenizer.token_name(50257), "out of range"),
        (lambda model: model.tokenizer.ids(b"bytes"), "Expected text"),
        (lambda model: model.tokenizer.chat_ids([]), "no chat template"),
        (lambda model: model.embed_ids([1, 2]), "each sequence"),
        (lambda model: model.embed_ids([[]]), "no tokens"),
        (lambda model: model.scheduler(step_tokens=0), "step_tokens"),
        (lambda model: model.scheduler().prepare("a", top_logprobs=-1), "top_logprobs"),
        (lambda model: model.require("sing"), "generate"),
    ],
)
def test_a_mistake_is_explained(gpt, mistake, message):
    with pytest.raises(CutawayError, match=message):
        mistake(gpt)


def test_every_result_type_can_be_imported():
    names = dir(cutaway.results)
    assert [getattr(cutaway.results, name).__name__ for name in names] == names != []
