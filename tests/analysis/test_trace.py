"""Traced values are the ones inside transformers, under the same names for every family."""

import numpy as np
import pytest
import torch
from oracle import DECODERS, ENCODERS, some_ids, their_logits, tiny

import cutaway


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("family", DECODERS + ENCODERS)
def test_states_and_attention_weights_equal_transformers(tmp_path, family, backend):
    theirs, ids = tiny(tmp_path, family), some_ids(20)
    theirs.set_attn_implementation("eager")
    with torch.no_grad():
        expected = theirs(torch.tensor([ids]), output_hidden_states=True, output_attentions=True)
    trace = cutaway.load(tmp_path, backend=backend).trace(
        ids, keep=["embed", "blocks.0", "blocks.*.attn.weights"]
    )
    assert list(trace) == ["embed", "blocks.0.attn.weights", "blocks.0", "blocks.1.attn.weights"]
    for ours, truth in [
        (trace["embed"], expected.hidden_states[0][0]),
        (trace["blocks.0"], expected.hidden_states[1][0]),
        (trace["blocks.1.attn.weights"], expected.attentions[1][0]),
        (trace["blocks.0.attn.weights[3]"], expected.attentions[0][0, 3]),
        (trace.logits, expected.logits[0]),
    ]:
        np.testing.assert_allclose(ours, truth, atol=1e-4)


def test_the_last_state_has_one_name_before_the_final_norm_and_another_after(tmp_path):
    theirs, ids = tiny(tmp_path, "gpt2"), some_ids(9)
    trace, after = cutaway.load(tmp_path).trace(ids), their_logits(theirs.base_model, ids)
    theirs.base_model.ln_f = torch.nn.Identity()
    np.testing.assert_allclose(trace["blocks.1"], their_logits(theirs.base_model, ids), atol=1e-4)
    np.testing.assert_allclose(trace["final_norm"], after, atol=1e-4)


def test_a_sublayers_value_is_what_it_adds_to_the_stream():
    trace = cutaway.create("tiny-gpt:vocab=9").trace([1, 2, 3])
    np.testing.assert_allclose(
        trace["blocks.1"], trace["blocks.0"] + trace["blocks.1.attn"] + trace["blocks.1.ffn"], atol=1e-6
    )


def test_a_wrong_path_is_explained():
    model = cutaway.create("tiny-gpt:vocab=9")
    with pytest.raises(cutaway.CutawayError, match=r"Did you mean blocks\.0\.attn\.weights"):
        model.trace([1], keep="blocks.0.attn.wieghts")
    with pytest.raises(cutaway.CutawayError, match="has no head 4"):
        model.trace([1], keep="blocks.0.attn.weights[4]")
    trace = model.trace([1], keep="embed")
    assert "blocks.0" not in trace
    with pytest.raises(cutaway.CutawayError, match="was not kept"):
        trace["blocks.0"]
