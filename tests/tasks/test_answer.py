"""Extractive answers. Each expected span is found by trying every one, on the logits of transformers."""

import numpy as np
import pytest
import torch
from oracle import pretrained, real
from readers import LIMIT, Reader, words

from cutaway import CutawayError

SQUAD = "distilbert/distilbert-base-cased-distilled-squad"
QUESTION = "w1 w2 w3"


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("bert"), "bert", "answer")


@torch.no_grad()
def every_span(model, tokenizer, question, context, longest=30, offset=0):
    """The logit of each span of a context that fits one window, and the start and end logits themselves."""
    inputs = tokenizer(question, context, return_offsets_mapping=True, return_tensors="pt")
    places = (inputs.pop("offset_mapping")[0] + offset).tolist()
    rows = [row for row, side in enumerate(inputs.sequence_ids()) if side == 1]
    output = model(**inputs)
    starts, ends = output.start_logits[0].tolist(), output.end_logits[0].tolist()
    spans = {
        (places[a][0], places[b][1]): starts[a] + ends[b] for a in rows for b in rows if 0 <= b - a < longest
    }
    return spans, {tuple(places[row]): (starts[row], ends[row]) for row in rows}, (starts[0], ends[0])


def expected(model, tokenizer, question, context, windows, longest=30, no_answer=False):
    """Each place and its score, best first. `windows` are the characters that are read together."""
    spans, tokens, nulls = {}, {}, []
    for start, end in windows:
        found, logits, null = every_span(model, tokenizer, question, context[start:end], longest, start)
        spans |= {place: max(logit, spans.get(place, logit)) for place, logit in found.items()}
        tokens |= {place: np.maximum(pair, tokens.get(place, pair)) for place, pair in logits.items()}
        nulls.append(null)
    null = min(nulls, key=sum)
    total = np.exp([null, *tokens.values()]).sum(0).prod()
    spans |= {(0, 0): sum(null)} if no_answer else {}
    return [(place, np.exp(spans[place]) / total) for place in sorted(spans, key=spans.get, reverse=True)]


def windows_of(tokenizer, context, room, overlap):
    places = tokenizer(context, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    firsts = range(0, max(1, len(places) - overlap), room - overlap)
    return [(places[first][0], places[min(first + room, len(places)) - 1][1]) for first in firsts]


def assert_same(result, context, wanted):
    found = [result, *result.alternatives]
    assert [(one.start, one.end) for one in found] == [place for place, _ in wanted]
    assert [one.score for one in found] == pytest.approx([score for _, score in wanted], rel=2e-3)
    assert all(one.text == context[one.start : one.end] for one in found)


@pytest.mark.parametrize(
    ("family", "backend"), [("bert", "native"), ("bert", "torch"), ("xlm-roberta", "native")]
)
@pytest.mark.parametrize(("count", "longest"), [(20, 30), (200, 4), (200, 18)])
def test_the_best_spans_of_all_windows_are_found_in_order(tmp_path, family, backend, count, longest):
    reader, context = Reader(tmp_path, family, "answer", backend=backend), words(count)
    room = LIMIT - len(reader.tokenizer(QUESTION, "w1")["input_ids"]) + 1
    windows = windows_of(reader.tokenizer, context, room, max(room // 4, min(longest - 1, room // 2)))
    wanted = expected(reader.theirs, reader.tokenizer, QUESTION, context, windows, longest)
    assert_same(reader.ours.answer(QUESTION, context, top_k=8, max_tokens=longest), context, wanted[:8])


def test_every_span_is_a_candidate_wherever_the_windows_end_and_so_is_no_answer(bert):
    context = words(100)
    result = bert.ours.answer(QUESTION, context, top_k=10_000, max_tokens=20, allow_no_answer=True)
    found = {(one.start, one.end): one for one in [result, *result.alternatives]}
    assert len(found) == 1 + sum(100 - more for more in range(20))
    assert sum(one.score for one in found.values()) < 1
    windows = windows_of(bert.tokenizer, context, 42, 19)
    wanted = dict(expected(bert.theirs, bert.tokenizer, QUESTION, context, windows, 20, no_answer=True))
    assert (found[0, 0].text, found[0, 0].score) == ("", pytest.approx(wanted[0, 0], rel=1e-3))


@pytest.mark.parametrize("days", [0, 60, 130])
def test_distilbert_finds_the_best_span_wherever_it_lies(days):
    model, tokenizer = pretrained(SQUAD, "answer")
    question, filler = "Who built the lighthouse?", "It was cold and wet all day. "
    context = f"🦙 {filler * days}The lighthouse was built by Zoë Szczepanski in 1874. {filler * 20}"
    room = 512 - len(tokenizer(question)["input_ids"]) - 1
    windows = windows_of(tokenizer, context, room, room // 4)
    result = real(SQUAD).answer(question, context, top_k=3)
    assert_same(result, context, expected(model, tokenizer, question, context, windows)[:3])
    assert result.text == "Zoë Szczepanski" and result.score > 0.8
    assert (len(tokenizer(context[: result.start])["input_ids"]) > 512) == (days == 130)


def test_one_question_goes_with_many_contexts_and_the_reverse(bert):
    ask, questions, contexts = bert.ours.answer, ["w1", "w2 w9"], [words(9), words(90, 5)]
    assert ask(questions[0], contexts) == [ask(questions[0], one) for one in contexts]
    assert ask(questions, contexts[1]) == [ask(one, contexts[1]) for one in questions]
    assert ask(questions, contexts) == list(map(ask, questions, contexts))
    assert ask([], "w1") == []


def test_a_long_question_is_taken_if_its_context_fits_beside_it(bert):
    assert bert.ours.answer(words(44), "w7").text == "w7"


@pytest.mark.parametrize(
    ("question", "context", "options", "message"),
    [
        (" ", "w1", {}, "The question is empty"),
        ("w1", ["w1", "\n"], {}, "Context 2 of 2 is empty"),
        ("w1", None, {}, "The context is empty"),
        ("w1", [float("nan")], {}, "Expected text, but got float"),
        (["w1"] * 3, ["w1"] * 2, {}, "3 questions but 2 contexts"),
        (words(40), words(9), {}, "question has 40 tokens, but .* takes 48 in all.* has 9, .* at most 39"),
        ("w1", "w1", {"top_k": 0}, "`top_k` must be"),
        ("w1", "w1", {"max_tokens": 0}, "`max_tokens` must be"),
    ],
)
def test_a_mistake_is_explained(bert, question, context, options, message):
    with pytest.raises(CutawayError, match=message):
        bert.ours.answer(question, context, **options)


def test_a_context_that_the_tokenizer_drops_is_refused():
    with pytest.raises(CutawayError, match="2 characters of the context give 0 tokens"):
        real(SQUAD).answer("Who?", "\x01\x02")


def test_a_model_with_another_head_is_refused(tmp_path):
    with pytest.raises(CutawayError, match="cannot answer questions"):
        Reader(tmp_path, "bert", "classify").ours.answer("w1", "w2")
