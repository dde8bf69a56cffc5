"""The sampler draws from the distribution that transformers' filters leave."""

import numpy as np
import pytest
import torch
import transformers as hf

from cutaway import CutawayError
from cutaway.tasks.sampling import Sampler, Sampling

LOGITS = np.random.default_rng(0).normal(0, 2, 200).astype(np.float32)


def draws(count=1, logits=LOGITS, **options):
    sampler = Sampler(Sampling(seed=0, **options), [], [])
    return [sampler.choose(logits.copy()) for _ in range(count)]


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
