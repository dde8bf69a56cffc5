"""Tiny random checkpoints of every family, sent through the real loader and compared with transformers."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import (
    AUTO,
    DECODERS,
    ENCODER_DECODERS,
    ENCODERS,
    RECENT,
    eager,
    edit_json,
    log_probs,
    some_ids,
    their_logits,
    tiny,
    usual_head,
)

import cutaway
from cutaway.checkpoints import families

FAMILIES = [*DECODERS, *ENCODERS, "mpnet", *RECENT]  # test_encoder_decoder_families.py has the others
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 12}
VARIANTS = [
    *((family, {}) for family in FAMILIES),
    (
        "gpt2",
        {
            "activation_function": "relu",
            "n_inner": 17,
            "tie_word_embeddings": False,
            "scale_attn_weights": False,
        },
    ),
    ("bert", {"hidden_act": "gelu_new", "tie_word_embeddings": False}),
    ("roberta", {"tie_word_embeddings": False}),
    ("distilbert", {"sinusoidal_pos_embds": True, "activation": "relu"}),
    ("llama", {"attention_bias": True}),
    ("llama", {"mlp_bias": True, "rope_scaling": {"rope_type": "linear", "factor": 3.0}}),
    ("llama", {"rope_scaling": dict(LLAMA3), "original_max_position_embeddings": 16}),
    ("qwen3", {"hidden_size": 30}),
    ("qwen2", {"use_sliding_window": False}),
    ("qwen3", {"attention_bias": True, "max_window_layers": 0}),
    ("qwen3_moe", {"norm_topk_prob": True, "use_sliding_window": True, "sliding_window": 5}),
    (
        "starcoder2",
        {"tie_word_embeddings": False, "head_dim": 10, "sliding_window": None, "hidden_act": "relu"},
    ),
    ("llama", {"hidden_act": "relu2", "rope_scaling": YARN}),
    ("llama", {"rope_scaling": YARN | {"attention_factor": 1.3, "beta_fast": 1.9, "beta_slow": 0.1}}),
    (
        "qwen2",
        {"num_hidden_layers": 3, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    ),
    ("qwen3_moe", {"num_hidden_layers": 4, "decoder_sparse_step": 2}),
    ("qwen3_moe", {"mlp_only_layers": [0]}),
    ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False, "rotary_pct": 1.0}),
    ("bloom", {"apply_residual_connection_post_layernorm": True}),
    ("phi", {"qk_layernorm": True, "num_key_value_heads": 2}),
    ("phi3", {"hidden_size": 48, "partial_rotary_factor": 0.5, "tie_word_embeddings": True}),
    ("gemma2", {"attn_logit_softcapping": None, "attention_bias": True, "query_pre_attn_scalar": 8}),
    ("gemma3_text", {"final_logit_softcapping": 2.0, "rope_scaling": None, "tie_word_embeddings": False}),
    ("smollm3", {"use_sliding_window": True, "sliding_window": 5}),
    (
        "modernbert",
        dict.fromkeys(("mlp_bias", "norm_bias", "classifier_bias"), True) | {"decoder_bias": False},
    ),
    ("modernbert", {"classifier_activation": "silu", "sliding_window": 2}),
    (
        "llama4_text",
        {"rope_scaling": LLAMA3 | {"high_freq_factor": 1.0, "original_max_position_embeddings": 40}},
    ),
    ("deepseek_v2", {"topk_method": "greedy", "q_lora_rank": 7, "attention_bias": True}),
    ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False, "first_k_dense_replace": 0}),
    ("deepseek_v3", {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 0.5}, "n_shared_experts": 2}),
    ("glm4_moe", {"use_qk_norm": True, "n_group": 3, "topk_group": 1}),
    ("gpt_oss", {"attention_bias": False, "rope_scaling": {"rope_type": "default"}}),
    ("llama4_text", {"use_qk_norm": False, "attn_temperature_tuning": False, "num_experts_per_tok": 2}),
    ("qwen3_next", {"mlp_only_layers": [0], "norm_topk_prob": False, "attention_bias": True}),
    ("qwen3_5_text", {"linear_conv_kernel_dim": 2, "tie_word_embeddings": True}),
]


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


def reloaded(folder, head):
    options = eager(json.loads((folder / "config.json").read_text())["model_type"])
    model, report = AUTO[head].from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **options
    )
    assert not [name for name in report["missing_keys"] if "pooler" not in name]
    assert not report["unexpected_keys"]
    return model


def test_every_family_is_tested_and_documented():
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text(encoding="utf-8")
    tested = FAMILIES + ENCODER_DECODERS
    assert set(families.FAMILIES) == set(tested), "List it in families/__init__.py and in tests/oracle.py."
    assert not [name for name in tested if f"`{name}`" not in manual], "Add it to docs/models.md."


def test_a_family_that_has_no_name_for_a_parameter_does_not_save_without_it(tmp_path, monkeypatch):
    monkeypatch.delitem(families.FAMILIES["gpt2"].tensors, "final_norm")
    with pytest.raises(cutaway.CutawayError, match=r"gpt2 has no tensor for final_norm\.weight"):
        cutaway.create("tiny-gpt:layers=1,vocab=9").save(tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_logits_and_counts_equal_transformers_through_save_and_load(tmp_path, family, changes):
    theirs, ids = tiny(tmp_path / "theirs", family, **changes), some_ids()
    expected = their_logits(theirs, ids)
    for backend in ("native", "torch"):
        ours = cutaway.load(tmp_path / "theirs", backend=backend)
        assert_close(ours.logits(ids), expected)
        ours.save(tmp_path / backend)
        assert json.loads((tmp_path / backend / "config.json").read_text())["model_type"] == family
        assert_close(their_logits(reloaded(tmp_path / backend, usual_head(family)), ids), expected)
        assert np.array_equal(cutaway.load(tmp_path / backend, backend=backend).logits(ids), ours.logits(ids))
    assert ours.architecture.parameter_count == sum(
        parameter.numel() for parameter in ours.module.parameters()
    )
    # Untied, transformers' masked-LM heads keep a second bias that nothing reads.
    spare = 67 if family in ENCODERS and changes.get("tie_word_embeddings") is False else 0
    assert ours.architecture.parameter_count == theirs.num_parameters() - spare


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_equal_transformers(tmp_path, family):
    """Their gradients are saved as a checkpoint, which brings them to our names and layout."""
    theirs, ids, targets = (
        tiny(tmp_path / "weights", family),
        torch.tensor([some_ids(20)]),
        torch.tensor(some_ids(20, 1)),
    )
    ours = cutaway.load(tmp_path / "weights", backend="torch").module
    torch.nn.functional.cross_entropy(theirs(ids).logits[0], targets).backward()
    torch.nn.functional.cross_entropy(ours(ids)[0], targets).backward()
    for parameter in theirs.parameters():
        parameter.data = parameter.grad
    theirs.save_pretrained(tmp_path / "gradients")
    expected = cutaway.load(tmp_path / "gradients")._backend.weights()
    for name, parameter in ours.named_parameters():
        assert np.abs(expected[name]).max() > 0
        np.testing.assert_allclose(parameter.grad, expected[name], atol=2e-5, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("family", "head"),
    [
        *product([*ENCODERS, "mpnet"], ["classify", "tokens", "answer", "none"]),
        *product(["gpt2", "llama", "qwen3", "mixtral", "starcoder2"], ["classify", "tokens", "none"]),
        *((family, head) for family in RECENT for head in list(families.FAMILIES[family].heads)[1:]),
    ],
)
def test_other_heads_equal_transformers(tmp_path, family, head):
    labels = 2 if head == "answer" else 12
    theirs, ids = tiny(tmp_path / "theirs", family, head, num_labels=labels), some_ids()
    for backend in ("native", "torch"):
        ours = cutaway.load(tmp_path / "theirs", backend=backend)
        assert_close(ours.hidden(ids) if head == "none" else ours.logits(ids), their_logits(theirs, ids))
    ours.save(tmp_path / "ours")
    assert_close(their_logits(reloaded(tmp_path / "ours", head), ids), their_logits(theirs, ids))


@pytest.mark.parametrize("family", DECODERS[1:])
@pytest.mark.parametrize("scaling", [None, {"rope_type": "linear", "factor": 2.0}, LLAMA3])
def test_rope_is_read_from_both_config_layouts(tmp_path, family, scaling):
    theirs = tiny(
        tmp_path,
        family,
        rope_theta=500_000.0,
        rope_scaling=scaling and dict(scaling),
        max_position_embeddings=600,
    )
    ids = some_ids(520)
    expected = log_probs(their_logits(theirs, ids))
    assert json.loads((tmp_path / "config.json").read_text())["rope_parameters"]["rope_theta"] == 500_000
    np.testing.assert_allclose(log_probs(cutaway.load(tmp_path).logits(ids)), expected, atol=2e-3)
    edit_json(
        tmp_path / "config.json", "rope_parameters", "layer_types", rope_theta=500_000.0, rope_scaling=scaling
    )
    np.testing.assert_allclose(log_probs(cutaway.load(tmp_path).logits(ids)), expected, atol=2e-3)


def test_rope_is_saved_in_the_layout_that_transformers_4_reads_too(tmp_path):
    tiny(tmp_path / "theirs", "llama", rope_theta=500_000.0, rope_scaling=dict(LLAMA3))
    cutaway.load(tmp_path / "theirs").save(tmp_path / "ours")
    saved = json.loads((tmp_path / "ours/config.json").read_text())
    assert (saved["rope_theta"], saved["rope_scaling"]) == (500_000, LLAMA3)


@pytest.mark.parametrize("family", FAMILIES + ENCODER_DECODERS)
def test_a_config_with_no_keys_means_what_it_does_to_transformers(tmp_path, family):
    import transformers

    needed = {"head_dim": 128} if family == "glm4_moe" else {}  # its default heads do not divide its width
    transformers.AutoConfig.for_model(family, **needed).save_pretrained(tmp_path / "full")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family} | needed))
    assert cutaway.describe(tmp_path) == cutaway.describe(tmp_path / "full")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_narrow_weights_stay_narrow_in_shards_and_in_the_engine(tmp_path, family, dtype):
    theirs = tiny(tmp_path / "wide", family)
    theirs.to(dtype).save_pretrained(tmp_path / "narrow", max_shard_size="8KB")
    assert len(list(tmp_path.glob("narrow/*.safetensors"))) > 1
    ours, ids = cutaway.load(tmp_path / "narrow"), some_ids()
    assert_close(ours.logits(ids), their_logits(reloaded(tmp_path / "narrow", "next-token"), ids))
    assert ours._backend.packing.size < 0.6 * cutaway.load(tmp_path / "wide")._backend.packing.size
    ours.save(tmp_path / "saved")
    assert AUTO["next-token"].from_pretrained(tmp_path / "saved").dtype == dtype


def test_mpnet_equals_transformers_past_its_longest_distance(tmp_path):
    theirs, ids = tiny(tmp_path, "mpnet", max_position_embeddings=162), some_ids(160)
    for backend in ("native", "torch"):
        assert_close(cutaway.load(tmp_path, backend=backend).logits(ids), their_logits(theirs, ids))


def test_segment_ids_equal_transformers(tmp_path):
    theirs, ids, segments = tiny(tmp_path, "bert"), some_ids(9), [0] * 4 + [1] * 5
    for backend in ("native", "torch"):
        ours = cutaway.load(tmp_path, backend=backend).logits(ids, segments=segments)
        assert_close(ours, their_logits(theirs, ids, token_type_ids=segments))


@pytest.mark.parametrize(("padding", "most"), [(1, 512), (3, 510)])
def test_robertas_context_leaves_out_the_rows_before_its_first_position(tmp_path, padding, most):
    theirs, ids = tiny(tmp_path, "roberta", max_position_embeddings=514, pad_token_id=padding), some_ids(most)
    model = cutaway.load(tmp_path)
    assert_close(model.logits(ids), their_logits(theirs, ids))
    with pytest.raises(cutaway.CutawayError, match=f"{most + 1} tokens, but .* holds {most}"):
        model.logits([*ids, 4])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_padding_id_in_the_input_is_a_token_like_any_other(tmp_path, backend):
    """It is the end token too, and so a decoder's classifier must still read the very last."""
    theirs, ids = tiny(tmp_path, "gpt2", "classify", pad_token_id=2), [2, 2, 9, 2, 7, 2]
    states = their_logits(theirs.base_model, ids, attention_mask=[1] * 6)
    ours = cutaway.load(tmp_path, backend=backend)
    assert_close(ours.hidden(ids), states)
    assert_close(ours.logits(ids), theirs.score.weight.detach().numpy() @ states[-1])


@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        ("tiny-gpt:vocab=67", "gpt2"),
        ("tiny-bert:vocab=67", "bert"),
        ("tiny-bert:vocab=67,segments=0", "distilbert"),
        ("smollm2-135m-instruct:vocab=67,layers=1,experts=3", "mixtral"),
        ("tiny-gpt:vocab=67,kv_heads=2,positions=rope,width=30,head_size=6", "starcoder2"),
        ("tiny-gpt:vocab=67,positions=rope,bias=false", "cutaway"),
        ("tiny-gpt:vocab=67,norm_placement=post", "cutaway"),
        ("tiny-gpt:vocab=67,kv_heads=2,positions=rope,experts=3", "cutaway"),
    ],
)
def test_a_new_model_is_saved_as_a_family_whenever_one_can_express_it(tmp_path, name, model_type):
    model, ids = cutaway.create(name), some_ids()
    model.save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_text())["model_type"] == model_type
    assert np.array_equal(cutaway.load(tmp_path).logits(ids), model.logits(ids))
    if model_type != "cutaway":
        assert_close(model.logits(ids), their_logits(reloaded(tmp_path, model.architecture.head), ids))
