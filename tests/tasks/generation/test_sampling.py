"""The sampler draws from the distribution that transformers' filters leave."""

from contextlib import suppress

import numpy as np
import pytest
import torch
import transformers as hf

from cutaway import CutawayError
from cutaway.io.settings import checked
from cutaway.tasks.generation.options import Options
from cutaway.tasks.generation.rules import Rules
from cutaway.tasks.generation.sampling import Sampler, likeliest

LOGITS = np.random.default_rng(0).normal(0, 2, 200).astype(np.float32)


def draws(count=1, logits=LOGITS, **options):
    sampler = Sampler(checked(Options, {"seed": 0, **options}))
    return [sampler.choose(logits.copy(), position) for position in range(count)]


@pytest.mark.parametrize(
    ("options", "filters"),
    [
        ({}, [hf.TemperatureLogitsWarper(0.8), hf.TopPLogitsWarper(0.95)]),
        (
            {"temperature": 2, "top_k": 9, "top_p": 0.7},
            [hf.TemperatureLogitsWarper(2.0), hf.TopKLogitsWarper(9), hf.TopPLogitsWarper(0.7)],
        ),
        ({"temperature": 1, "top_p": 1, "min_p": 0.1, "top_k": 999}, [hf.MinPLogitsWarper(0.1)]),
    ],
)
def test_frequencies_follow_the_filtered_distribution(options, filters):
    expected = hf.LogitsProcessorList(filters)(None, torch.tensor(LOGITS)[None]).softmax(-1)[0].numpy()
    seen = np.bincount(draws(8000, **options), minlength=200) / 8000
    assert np.array_equal(seen > 0, expected > 0)
    np.testing.assert_allclose(seen, expected, atol=0.02)


def exact_chances(logits, **options):
    """Of each token, from following every course that the sampler's draws can take."""
    sampler, chances = Sampler(checked(Options, options)), np.zeros(len(logits))
    courses = [([], 1.0)]
    while courses:
        course, chance = courses.pop()
        places = iter(course)

        def draw(weights, places=places, course=course, chance=chance):
            if (place := next(places, None)) is None:
                shares = weights / weights.sum(dtype=float)
                courses.extend(([*course, one], chance * shares[one]) for one in np.flatnonzero(weights))
                raise StopIteration
            return place

        sampler._draw = draw
        with suppress(StopIteration):
            chances[sampler.choose(logits.copy(), 0)] += chance
    return chances


@pytest.mark.parametrize("top_k", [4, 9])
@pytest.mark.parametrize("min_p", [0.0, 0.1, 0.4])
def test_top_p_is_exact_after_top_k_and_before_min_p(top_k, min_p):
    logits = LOGITS[:9]
    for top_p in np.linspace(0, 1, 21):
        filters = hf.TemperatureLogitsWarper(1.5), hf.TopKLogitsWarper(top_k), hf.TopPLogitsWarper(top_p)
        scores = hf.LogitsProcessorList([*filters, hf.MinPLogitsWarper(min_p)])(
            None, torch.tensor(logits)[None]
        )
        found = exact_chances(logits, temperature=1.5, top_k=top_k, top_p=top_p, min_p=min_p)
        np.testing.assert_allclose(found, scores.softmax(-1)[0], rtol=1e-5)


def test_tokens_that_tie_at_the_edge_of_top_p_are_all_kept():
    logits = np.log(np.array([0.2, 0.5, 0.1, 0.2], np.float32))
    np.testing.assert_allclose(
        exact_chances(logits, temperature=1, top_p=0.6), [2 / 9, 5 / 9, 0, 2 / 9], rtol=1e-5
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0},
        {"temperature": 1e-8},
        {"temperature": 1e-300},
        {"top_p": 0},
        {"top_k": 1},
        {"min_p": 1},
    ],
)
def test_extreme_settings_pick_the_likeliest_token(options):
    assert set(draws(20, **options)) == {LOGITS.argmax()}


def test_logits_that_are_not_numbers_are_reported():
    with pytest.raises(CutawayError, match="logits are nan"):
        draws(logits=np.array([1, np.nan], np.float32))


@pytest.mark.parametrize("top_p", [0.05, 0.5, 0.9, 1])
def test_a_vocabulary_of_many_blocks_is_drawn_from_evenly(top_p):
    logits = np.full(1000, -np.inf, np.float32)
    logits[np.linspace(0, 999, 40, dtype=int)] = np.random.default_rng(1).normal(0, 0.5, 40)
    expected = hf.TopPLogitsWarper(top_p)(None, torch.tensor(logits)[None]).softmax(-1)[0].numpy()
    seen = np.bincount(draws(4000, logits, temperature=1, top_p=top_p), minlength=1000) / 4000
    assert np.array_equal(seen > 0, expected > 0)
    assert (abs(seen - expected) <= 4 * np.sqrt(expected * (1 - expected) / 4000)).all()


@pytest.mark.parametrize(
    ("options", "tokens"),
    [
        ({"presence_penalty": 0.7}, [0, 1, 0, 0, 0]),
        ({"frequency_penalty": 0.7}, [0, 1, 0, 2, 1]),
        ({"logit_bias": {2: 1.1}}, [2] * 5),
    ],
)
def test_openais_penalties_count_chosen_tokens_and_not_the_prompts(options, tokens):
    rules, chosen = Rules(checked(Options, options), [0, 0, 0]), []
    for _ in tokens:
        rules.apply(logits := np.array([1, 0.5, 0], np.float32), chosen)
        chosen.append(int(logits.argmax()))
    assert chosen == tokens


@pytest.mark.parametrize("count", [0, 1, 5, 20, 3000, 4000])
def test_the_likeliest_tokens_are_those_of_a_full_sort(count):
    logits = np.random.default_rng(0).normal(0, 2, 3000).round(1).astype(np.float32)
    assert likeliest(logits, count).tolist() == np.argsort(-logits, kind="stable")[:count].tolist()
