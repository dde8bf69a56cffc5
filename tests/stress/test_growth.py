"""Work and memory that must not grow faster than the input. benchmarks/scaling.py measures whole commands."""

import json
import shutil
import tracemalloc

import pytest
from corpora import GPT, PROSE, talks, train

import cutaway
from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.training.data import vocabulary


@pytest.fixture
def rendered(monkeypatch):
    """How many messages each use of a chat template was given."""
    counts, render = [], ChatTemplate.render

    def counting(template, messages, prompt=True):
        counts.append(len(messages))
        return render(template, messages, prompt)

    monkeypatch.setattr(ChatTemplate, "render", counting)
    return counts


def test_an_endless_chat_forgets_only_what_the_model_cannot_see(tmp_path, rendered):
    cutaway.create("tiny-gpt:layers=1,width=8,vocab=100,context=64").save(tmp_path)
    tokenizer = vocabulary.characters([PROSE.read_text(), "0123456789:"], causal=True)
    tokenizer.settings["chat_template"] = vocabulary.PLAIN_CHAT
    tokenizer.save(tmp_path)
    model, options = cutaway.load(tmp_path, threads=1), {"truncate": True, "max_tokens": 3, "seed": 0}
    chat = model.chat(system="Be brief.", **options)
    whole = list(chat.messages)
    for turn in range(40):
        chat.send(str(turn))
        whole += chat.messages[-2:]
    assert max(rendered) < 16 and chat.messages[0]["content"] == "Be brief."
    assert chat.send("More") == model.chat(whole, **options).send("More")


@pytest.mark.filterwarnings("ignore:.*conversations cut")
def test_a_long_conversation_is_encoded_only_as_far_as_it_is_kept(tmp_path, rendered):
    file = talks(tmp_path / "talks.jsonl", [["a", "b"] * 9] * 4)
    train(GPT, file, tmp_path / "run", tokenizer="char", steps=1, truncate=True)
    assert max(rendered) == 4  # the second reply begins past the context of 24


def test_a_long_run_is_compared_in_bounded_memory(tmp_path):
    run = shutil.copytree(PROSE.parent / "release/format-1/run", tmp_path / "run")
    lines = (json.dumps({"step": step, "loss": step % 2, "tokens": 3}) + "\n" for step in range(4000))
    (run / "metrics.jsonl").write_text("".join(lines))
    comparison = cutaway.compare(run)
    tracemalloc.start()
    facts = json.loads(comparison.json())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (facts["steps"], facts["tokens"], facts["loss"], peak < 300_000) == (3999, 12_000, 0.5, True)


def test_a_huge_text_is_refused_after_a_look_at_its_beginning(monkeypatch):
    model = cutaway.create(
        "tiny-gpt:layers=1,width=8,vocab=99", tokenizer=PROSE.parent / "release/format-1/run"
    )
    monkeypatch.setenv("CUTAWAY_MEMORY_GB", "0.1")
    for task in (model.generate, model.score, model.trace):
        with pytest.raises(cutaway.CutawayError, match="9,000,000 characters, and more tokens than the 128"):
            task("ab " * 3_000_000)
