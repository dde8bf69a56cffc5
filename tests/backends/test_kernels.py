"""Each instruction set's arithmetic at its extremes, through models of one box."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16

import cutaway
from cutaway import nodes as n
from cutaway.backends.native import _core, quantising


@pytest.fixture(params=_core.instruction_sets(), autouse=True)
def _instruction_set(request, monkeypatch):
    monkeypatch.setenv("CUTAWAY_ISA", request.param)


def through(leaf, rows, precision="exact", **weights):
    root = n.Chain(n.Lookup("rows", "tokens", *rows.shape), leaf)
    named = {"rows.weight": rows} | {f"box.{name}": array for name, array in weights.items()}
    model = cutaway.create(cutaway.Architecture(root, len(rows), "none"), named, precision=precision)
    return model.hidden(range(len(rows)))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("gelu", torch.nn.functional.gelu),
        ("gelu-tanh", lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
        ("silu", torch.nn.functional.silu),
        ("relu", torch.relu),
        ("tanh", torch.tanh),
    ],
)
def test_activations_are_accurate_from_tiny_to_huge(function, expected):
    x = np.concatenate([np.linspace(-12, 12, 2001), [0, 1e-30, -1e-30, 90, -90, 1e10, -1e10, np.nan]]).astype(
        np.float32
    )[None]
    np.testing.assert_allclose(
        through(n.Activation("box", function), x), expected(torch.tensor(x).double()), atol=4e-7, rtol=1e-6
    )


@pytest.mark.parametrize(("ours", "theirs"), [(np.float16, torch.float16), (bfloat16, torch.bfloat16)])
def test_every_finite_16_bit_weight_is_widened_exactly(ours, theirs):
    bits = np.arange(1 << 16, dtype=np.uint16)
    values = torch.from_numpy(bits).view(theirs).float().numpy()
    weight = bits[np.isfinite(values), None].view(ours)
    result = through(n.Linear("box", 1, len(weight), bias=False), np.ones((1, 1), np.float32), weight=weight)
    assert np.array_equal(result[0], values[np.isfinite(values)])


@pytest.mark.parametrize("rows", [1, 2, 3, 9])
def test_int8_sums_never_saturate(rows):
    """Chosen so that, once rotated, both sides are whole numbers at their limits, and nothing is rounded."""
    random = np.random.default_rng(0)
    signs = np.concatenate([np.ones((8, 128)), -np.ones((8, 128)), random.choice([-1, 1], (24, 128))])
    weights = signs * np.tile([127] * 4 + [0] * 12, 8)
    patterns = [[64, 63], [-64, -63], [127, 0], [-127, 100], [0, -127]]
    inputs = np.array([np.tile(patterns[row % 5] * 2 + [0] * 12, 8) for row in range(rows)])
    rotation = np.kron(np.eye(2), quantising._hadamard()) * quantising.input_factors(128)
    result = through(
        n.Linear("box", 128, 40, bias=False), inputs @ rotation / 64, "int8", weight=weights @ rotation
    )
    np.testing.assert_allclose(result, inputs @ weights.T, rtol=1e-6)


@pytest.mark.parametrize("pattern", [[1], [1, -1], [1, 1, 0, 0], [0, 0, 1, -1], [1] * 16 + [0] * 48])
def test_int8_sums_never_wrap_where_the_weights_line_up_with_the_inputs(pattern):
    rotation = np.kron(np.eye(2), quantising._hadamard()) * quantising.input_factors(128)
    x = np.resize(pattern, (1, 128)) @ rotation
    weight = np.resize([1, -1], (16, 1)) * x
    result = through(n.Linear("box", 128, 16, bias=False), x, "int8", weight=weight)
    np.testing.assert_allclose(result, x @ weight.T, rtol=0.02)


def test_int8_is_close_despite_outliers_ragged_sizes_and_rows_of_zeros():
    random = np.random.default_rng(0)
    x, weight = random.normal(size=(5, 203)), random.normal(size=(37, 203))
    x[1, 7], x[2], weight[3] = 500, 0, 0
    error = through(n.Linear("box", 203, 37, bias=False), x, "int8", weight=weight) - x @ weight.T
    assert (np.linalg.norm(error, axis=1) <= 0.02 * np.linalg.norm(x @ weight.T, axis=1)).all()
    assert np.abs(error).max() > 1e-3


def test_a_channel_that_a_norm_makes_huge_costs_the_others_no_precision():
    random = np.random.default_rng(0)
    x, weight, gain = random.normal(size=(5, 64)), random.normal(size=(37, 64)), np.ones(64)
    gain[9] = 3000
    named = {"rows.weight": x, "norm.weight": gain, "box.weight": weight}
    root = n.Chain(
        n.Lookup("rows", "tokens", 5, 64), n.RMSNorm("norm", 64), n.Linear("box", 64, 37, bias=False)
    )
    architecture = cutaway.Architecture(root, 5, "none")
    exact, rounded = (
        cutaway.create(architecture, named, precision=precision).hidden(range(5))
        for precision in ("exact", "int8")
    )
    assert np.abs(exact - rounded).max() < 0.5 < np.abs(exact).max() / 1000


def test_a_nan_is_not_lost_in_int8_and_stays_in_its_row():
    x = np.ones((2, 64), np.float32)
    x[0, 5] = np.nan
    result = through(n.Linear("box", 64, 16, bias=False), x, "int8", weight=np.ones((16, 64)))
    assert np.isnan(result[0]).all()
    assert np.isfinite(result[1]).all()


def test_an_expert_that_is_not_chosen_is_never_read():
    architecture = cutaway.describe("tiny-gpt:layers=1,vocab=9,experts=4,active_experts=1")
    model = cutaway.create(architecture)
    idle = model.trace([3])["blocks.0.ffn.route"][0] == 0
    weights = {name: array.copy() for name, array in model._backend.weights().items()}
    weights["blocks.0.ffn.experts.up.weight"][idle] = np.nan
    assert idle.sum() == 3
    assert np.array_equal(cutaway.create(architecture, weights).logits([3]), model.logits([3]))


def test_an_instruction_set_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("CUTAWAY_ISA", "mmx")
    with pytest.raises(cutaway.CutawayError, match=r"CUTAWAY_ISA must be one of .*portable"):
        cutaway.create("tiny-gpt:vocab=9")
