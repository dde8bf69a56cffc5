"""Guessing ahead changes how many steps a text takes, and never the text."""

from unittest import mock

import numpy as np
import pytest
from command import cutaway as run
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import real, some_ids
from recipes import lively_weights

import cutaway
from cutaway import CutawayError
from cutaway.tasks.generation.drafting import Drafting

SMALL = "tiny-llama:layers=2,width=32,heads=2,ffn_width=40,vocab=67,context=120,tied=false"
KINDS = {
    "plain": "",
    "window": "attention.window=5",
    "chunks": "attention.window=20,attention.chunked=true,pattern=local+global",
    "recurrent": "pattern=linear+global",
    "latent": "latent.rank=6,experts=4",
    "longrope": "rope.scaling=longrope,rope.factor=4,rope.original_context=30",
    "towers": "encoder.layers=1",
}
OPTIONS = st.fixed_dictionaries(
    {
        "max_tokens": st.sampled_from([2, 30, 90]),
        "seed": st.integers(0, 9),
        "temperature": st.sampled_from([0, 0.3, 1]),
    },
    optional={
        "top_k": st.just(5),
        "min_p": st.just(0.1),
        "repetition_penalty": st.just(1.3),
        "frequency_penalty": st.just(0.4),
        "no_repeat_ngram": st.just(4),
        "min_tokens": st.just(2),
        "truncate": st.just(True),
    },
)


def eager(self, generation, batch, rate, most, cheaper):
    """In place of `Drafting._best`, by which no guess ever pays in a tiny model."""
    return (2 + (bool(cheaper) == bool(len(generation.window) % 3)), min(most, 5)) if most else (1, 0)


@pytest.fixture(scope="module", params=KINDS)
def models(request, tmp_path_factory):
    """A model with no draft, then with its int8 copy as one, and then with a poor likeness of it."""
    architecture, folder = (
        cutaway.describe(f"{SMALL},{KINDS[request.param]}"),
        tmp_path_factory.mktemp("models"),
    )
    weights, other = lively_weights(architecture), lively_weights(architecture, seed=1)
    cutaway.create(architecture, weights).save(folder / "model")
    likeness = {name: 0.9 * weights[name] + 0.1 * other[name] for name in weights}
    cutaway.create(architecture, likeness).save(folder / "likeness")
    return [cutaway.load(folder / "model", draft=draft) for draft in ("none", "auto", folder / "likeness")]


def finished(model, prompts, **options):
    """Each generation's results, and how many steps they took together."""
    scheduler, steps = model.scheduler(), 0
    generations = [scheduler.prepare(prompt, top_logprobs=2, **options) for prompt in prompts]
    for generation in generations:
        scheduler.add(generation)
    while scheduler.running:
        scheduler.step()
        steps += 1
    return list(map(results_of, generations)), steps


def results_of(generation):
    return generation.completion(), generation.pieces, [each.log_prob for each in generation.log_probs]


@settings(max_examples=8)
@given(options=OPTIONS, lengths=st.lists(st.sampled_from([1, 9, 28]), min_size=1, max_size=3))
def test_tokens_and_log_probabilities_are_the_same_with_any_draft(models, options, lengths):
    prompts = [some_ids(length, seed) for seed, length in enumerate(lengths)]
    expected, _ = finished(models[0], prompts, **options)
    with mock.patch.object(Drafting, "_best", eager):
        for model in models[1:]:
            assert finished(model, prompts, **options)[0] == expected


def test_the_guesses_of_those_drafts_save_steps_and_are_sometimes_wrong(models):
    with mock.patch.object(Drafting, "_best", eager):
        plain, own, other = (finished(model, [some_ids(9)], max_tokens=90, seed=0)[1] for model in models)
    assert 90 / 6 < own < other < plain == 90


def test_a_text_that_slides_past_the_context_is_the_same(models):
    options = {"max_tokens": 110 if models[0].architecture.has_encoder else 200, "truncate": True, "seed": 1}
    expected, _ = finished(models[0], [some_ids(70)], **options)
    with mock.patch.object(Drafting, "_best", eager):
        assert all(finished(model, [some_ids(70)], **options)[0] == expected for model in models[1:])


def test_pauses_and_reused_prefixes_change_no_result(models):
    random, options = np.random.default_rng(0), {"max_tokens": 25, "seed": 2}
    prompts = [some_ids(50)[:length] + some_ids(3, length) for length in (50, 47, 20, 26, 36)]
    expected = [finished(models[0], [prompt], **options)[0][0] for prompt in prompts]
    for model in models[1:]:
        scheduler = model.scheduler(step_tokens=24, keep=3)
        generations = [scheduler.prepare(prompt, top_logprobs=2, **options) for prompt in prompts]
        with mock.patch.object(Drafting, "_best", eager):
            while left := [one for one in generations if not one.done][:2]:
                random.choice([scheduler.add, scheduler.add, scheduler.remove])(random.choice(left))
                scheduler.step()
        assert list(map(results_of, generations)) == expected


def test_guesses_count_towards_the_most_tokens_in_a_step(models):
    scheduler, backend = models[1].scheduler(step_tokens=6), models[1]._backend
    for seed in range(2):
        scheduler.add(scheduler.prepare([seed], max_tokens=30, seed=0))
    with (
        mock.patch.object(Drafting, "_best", eager),
        mock.patch.object(backend, "run", wraps=backend.run) as step,
    ):
        while scheduler.running:
            scheduler.step()
    assert max(sum(len(span.ids) for span in call.args[0]) for call in step.call_args_list) == 6


def test_a_draft_whose_cache_does_not_fit_in_memory_is_done_without(tmp_path, monkeypatch):
    cutaway.create(SMALL).save(tmp_path / "model")
    cutaway.create(f"{SMALL},head_size=2048").save(tmp_path / "wide")
    plain, drafted = (cutaway.load(tmp_path / "model", draft=one) for one in ("none", tmp_path / "wide"))
    monkeypatch.setenv("CUTAWAY_MEMORY_GB", "0.001")
    with mock.patch.object(Drafting, "_best", eager):
        assert drafted.generate([1], max_tokens=99, seed=0) == plain.generate([1], max_tokens=99, seed=0)


def test_a_scheduler_opens_a_large_copy_at_once_so_that_no_client_waits_for_it(tmp_path, monkeypatch):
    cutaway.create(SMALL).save(tmp_path / "model")
    small, large = (cutaway.load(tmp_path / "model") for _ in range(2))
    small.scheduler()
    monkeypatch.setattr("cutaway.backends.draft.SMALLEST_STORED", 0)
    large.scheduler()
    assert (small._runner.draft.is_open, large._runner.draft.is_open) == (False, True)


@pytest.mark.parametrize(
    "options",
    [
        {"seed": 1},
        {"seed": 2, "temperature": 1, "top_p": 1, "presence_penalty": 0.5},
        {"seed": 3, "stop": [" and the", "\n\n\n"], "logit_bias": {290: 2}},
        {"temperature": 0},
    ],
)
def test_gpt2_drafts_by_default_and_writes_the_same_text(options):
    prompt, options = "The history of the city begins", options | {"max_tokens": 60}
    expected, plain = finished(cutaway.load("gpt2", draft="none"), [prompt], **options)
    results, steps = finished(real("gpt2"), [prompt], **options)
    assert results == expected
    assert steps < 2 + plain / 2.5


def test_int8_copies_from_its_prompt_and_opens_no_second_model():
    prompt, model = "one, two, three, four, five, six. " * 3, real("gpt2", "int8")
    expected, plain = finished(
        cutaway.load("gpt2", "int8", draft="none"), [prompt], temperature=0, max_tokens=40
    )
    results, steps = finished(model, [prompt], temperature=0, max_tokens=40)
    assert (results, steps < plain / 2, model._runner.draft.is_open) == (expected, True, False)


def test_no_second_copy_is_opened_for_a_short_reply_or_where_memory_is_short(monkeypatch):
    model = cutaway.load("gpt2")
    model.generate("A", max_tokens=10)
    monkeypatch.setenv("CUTAWAY_MEMORY_GB", "1")
    model.generate("A", max_tokens=30)
    assert not model._runner.draft.is_open


def test_the_command_takes_a_smaller_model_as_its_draft():
    flags = ("generate", "gpt2", "Once upon a time", "--seed", 5, "--max-tokens", 30, "--draft")
    assert run(*flags, "distilgpt2").stdout == run(*flags, "none").stdout


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("gpt2", {"draft": "smollm2-135m-instruct"}, "tokens are not the same in both"),
        ("gpt2", {"draft": "bert-base-uncased"}, "bert-base-uncased does not generate"),
        ("gpt2", {"draft": "t5-small"}, "only one has an encoder"),
        ("gpt2", {"draft": "distilgpt2", "backend": "torch"}, "needs the native engine"),
        ("gpt2", {"draft": None}, "not by NoneType"),
    ],
)
def test_a_draft_that_cannot_serve_is_refused(model, options, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.load(model, **options)


def test_close_distributions_give_the_same_token_nearly_always():
    from cutaway.io.settings import checked
    from cutaway.tasks.generation.options import Options
    from cutaway.tasks.generation.sampling import Sampler

    random, sampler = np.random.default_rng(0), Sampler(checked(Options, {"seed": 0}))
    logits = random.normal(0, 2, 5000).astype(np.float32)
    nearly = logits + random.normal(0, 0.03, 5000).astype(np.float32)
    same = [
        sampler.choose(logits.copy(), place) == sampler.choose(nearly.copy(), place) for place in range(500)
    ]
    assert np.mean(same) > 0.93
