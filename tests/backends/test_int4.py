"""int4, and the 16-bit cache that it shares with int8."""

import json
import shutil

import numpy as np
import pytest
from corpora import PROSE
from engines import backend_for
from hypothesis import given, settings
from oracle import log_probs, real
from recipes import encoder_decoders, lively_weights, recipes

import cutaway
from cutaway import nodes as n
from cutaway.backends.native import _core
from cutaway.backends.protocol import Span


@pytest.mark.parametrize("instruction_set", _core.instruction_sets())
@pytest.mark.parametrize("size", [1e-12, 1, 1e12])
def test_a_product_has_the_error_of_sixteen_even_levels(monkeypatch, instruction_set, size):
    """For normal weights, the best that those can do is 10.7% (Max 1960)."""
    monkeypatch.setenv("CUTAWAY_ISA", instruction_set)
    random = np.random.default_rng(0)
    rows, weight = random.normal(size=(50, 200)), random.normal(0, size, (70, 200))
    root = n.Chain(n.Lookup("rows", "tokens", 50, 200), n.Linear("box", 200, 70, bias=False))
    weights = {"rows.weight": rows, "box.weight": weight}
    ours = cutaway.create(cutaway.Architecture(root, 50, "none"), weights, precision="int4").hidden(range(50))
    expected = rows @ weight.T
    assert 0.08 < np.linalg.norm(ours - expected) / np.linalg.norm(expected) < 0.112


@settings(max_examples=25)
@given(
    recipe=recipes(experts=0, layers=1, norm="layer") | encoder_decoders(experts=0, layers=1, norm="layer")
)
def test_every_kind_of_model_calibrates_and_stays_near_exact(recipe):
    span = Span([1, 2, 3, 4, 5], source=[6, 7, 8] if recipe.encoder.layers else None)
    exact, narrow = (
        backend_for(recipe, _core.instruction_sets()[0], precision).run([span], ["blocks.0"])[0]["blocks.0"]
        for precision in ("exact", "int4")
    )
    assert np.linalg.norm(narrow - exact) < 0.5 * np.linalg.norm(exact)


def test_smollm2_keeps_its_predictions_within_what_the_manual_says():
    name = "smollm2-135m-instruct"
    ids = real(name).tokenize(PROSE.read_text(encoding="utf-8"))[:384]
    truth = log_probs(real(name).logits(ids))
    for precision, most in (("int8", 0.004), ("int4", 0.17)):
        divergence = (np.exp(truth) * (truth - log_probs(real(name, precision).logits(ids)))).sum(1).mean()
        assert divergence < most


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_keys_and_values_take_half_the_room_and_huge_ones_stay_finite(precision):
    name = "tiny-llama:layers=2,vocab=9"
    exact, narrow = (cutaway.create(name, precision=one) for one in ("exact", precision))
    assert 2 * narrow._backend.new_cache(64).nbytes == exact._backend.new_cache(64).nbytes
    assert (
        cutaway.cost(name, tokens=64, precision=precision).kv_cache_bytes_by_precision["engine"]
        == 2 * 2 * 64 * 64 * 2
    )
    assert narrow.scheduler(cache_bytes=1 << 20).room == 2 * exact.scheduler(cache_bytes=1 << 20).room
    assert np.isfinite(narrow.trace([1, 2, 3], "head", edits={"blocks.0.attn.v": 1e9})["head"]).all()


def test_a_16_bit_cache_that_fits_in_memory_is_not_refused(monkeypatch):
    name = "tiny-llama:layers=40,width=16,heads=1,kv_heads=1,head_size=64,vocab=9,ffn_width=16,context=400"
    model = cutaway.create(name, precision="int4")
    cache_bytes = 40 * 2 * 64 * 2 * 400  # layers, keys and values, numbers, bytes, tokens
    monkeypatch.setenv("CUTAWAY_MEMORY_GB", str((model._backend._held + 1.5 * cache_bytes) / 1e9))
    assert len(model.generate([1] * 398, max_tokens=2).token_ids) == 2


@pytest.mark.parametrize("earlier", ["as a draft", "with another config"])
def test_what_is_calibrated_does_not_depend_on_what_was_packed_before(tmp_path, monkeypatch, earlier):
    architecture, folder = cutaway.describe("tiny-llama:layers=2,width=64,vocab=67"), tmp_path / "model"
    cutaway.create(architecture, lively_weights(architecture)).save(folder)
    expected = cutaway.load(folder, "int8").logits([1, 2, 3])
    monkeypatch.setenv("CUTAWAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("cutaway.backends.native.store.SMALLEST_STORED", 0)
    if earlier == "as a draft":
        assert cutaway.load(folder)._runner.draft.backend.precision == "int8"
    else:
        other = shutil.copytree(folder, tmp_path / "other")
        config = json.loads((other / "config.json").read_text(encoding="utf-8"))
        (other / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.5}), encoding="utf-8")
        cutaway.load(other, "int8")
    assert np.array_equal(cutaway.load(folder, "int8").logits([1, 2, 3]), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("damage", [np.nan, np.inf])
def test_damaged_weights_give_one_error_and_no_warnings(precision, damage):
    architecture = cutaway.describe("tiny-llama:layers=1,width=32,vocab=67")
    weights = lively_weights(architecture)
    weights["blocks.0.ffn.up.weight"][0] = damage
    with pytest.raises(cutaway.CutawayError, match="weights are damaged"):
        cutaway.create(architecture, weights, precision=precision).generate([1])
