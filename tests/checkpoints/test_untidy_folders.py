"""Checkpoints as they are really stored, and those that must be refused."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from oracle import AUTO, RECENT, edit_json, edit_tensors, some_ids, their_logits, tiny, tiny_config
from safetensors.numpy import load_file

import cutaway
from cutaway import CutawayError, CutawayWarning
from cutaway.checkpoints.config import unknown_keys
from cutaway.checkpoints.families import FAMILIES

IDS = some_ids(10)
TABLE = "transformer.wte.weight"


def assert_runs_as(folder, theirs):
    np.testing.assert_allclose(cutaway.load(folder).logits(IDS), their_logits(theirs, IDS), atol=2e-4)


def test_old_norm_names_no_prefix_and_stored_buffers_are_accepted(tmp_path):
    theirs = tiny(tmp_path, "bert")

    def old(name):
        return (
            name.replace("LayerNorm.weight", "LayerNorm.gamma")
            .replace("LayerNorm.bias", "LayerNorm.beta")
            .removeprefix("bert.")
        )

    extras = {"embeddings.position_ids": np.arange(48), "cls.seq_relationship.bias": np.zeros(2, np.float32)}
    edit_tensors(tmp_path, lambda tensors: {old(name): array for name, array in tensors.items()} | extras)
    assert_runs_as(tmp_path, theirs)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: f"module.{name}",
        lambda name: f"_orig_mod.module.{name}",
        lambda name: name.replace("layers.0.", "layers.0._checkpoint_wrapped_module._orig_mod."),
    ],
)
def test_the_names_that_wrappers_add_to_a_state_dict_are_accepted(tmp_path, rename):
    theirs = tiny(tmp_path, "llama")
    edit_tensors(tmp_path, lambda tensors: {rename(name): array for name, array in tensors.items()})
    assert_runs_as(tmp_path, theirs)


@pytest.mark.parametrize("prefix", ["model.", "base_model.model.", "student."])
def test_any_other_prefix_is_pointed_out(tmp_path, prefix):
    tiny(tmp_path, "llama")
    edit_tensors(tmp_path, lambda tensors: {prefix + name: array for name, array in tensors.items()})
    with pytest.raises(cutaway.CutawayError, match="Their names begin with '" + prefix.partition(".")[0]):
        cutaway.load(tmp_path)


def test_mixtrals_other_name_for_its_number_of_experts_is_read(tmp_path):
    tiny(tmp_path, "mixtral")
    edit_json(tmp_path / "config.json", "num_local_experts", num_experts=5)
    assert_runs_as(tmp_path, AUTO["next-token"].from_pretrained(tmp_path))


def test_gamma_is_not_renamed_outside_a_norm(tmp_path):
    tiny(tmp_path, "bert")
    edit_tensors(
        tmp_path,
        lambda tensors: {
            name.replace("query.weight", "query.gamma"): array for name, array in tensors.items()
        },
    )
    with pytest.raises(CutawayError, match=r"does not explain: .*query\.gamma"):
        cutaway.load(tmp_path)


@pytest.mark.parametrize("names", [["lm_head.weight"], [TABLE, "lm_head.weight"]])
def test_a_tied_table_is_found_under_either_name(tmp_path, names):
    theirs = tiny(tmp_path, "gpt2")
    edit_tensors(tmp_path, lambda tensors: dict.fromkeys(names, tensors.pop(TABLE)) | tensors)
    assert_runs_as(tmp_path, theirs)
    assert cutaway.load(tmp_path).architecture.recipe.tied


def test_two_tables_that_differ_are_both_kept(tmp_path):
    theirs = tiny(tmp_path, "gpt2", tie_word_embeddings=False)
    edit_json(tmp_path / "config.json", tie_word_embeddings=True)
    with pytest.warns(CutawayWarning, match=r"lm_head\.weight differs"):
        assert_runs_as(tmp_path, theirs)


def test_a_tie_survives_a_cast_a_training_step_and_a_save(tmp_path):
    tiny(tmp_path / "before", "gpt2")
    model = cutaway.load(tmp_path / "before", backend="torch")
    before = model.logits(IDS)
    model.module.double().float()(torch.tensor([IDS])).square().mean().backward()
    torch.optim.SGD(model.module.parameters(), lr=0.1).step()
    model.save(tmp_path / "after")
    assert np.abs(model.logits(IDS) - before).max() > 0.01
    theirs = AUTO["next-token"].from_pretrained(tmp_path / "after")
    np.testing.assert_allclose(model.logits(IDS), their_logits(theirs, IDS), atol=2e-4)
    assert {TABLE, "lm_head.weight"} & load_file(tmp_path / "after/model.safetensors").keys() == {TABLE}
    moved = model.module.to("meta").to_empty(device="cpu")
    assert moved.head.unembed.matrix() is moved.embed.tokens.weight


def test_saving_never_overwrites_unasked_but_can_replace_its_own_source(tmp_path):
    theirs = tiny(tmp_path, "gpt2")
    model = cutaway.load(tmp_path)
    with pytest.raises(CutawayError, match="already holds a model"):
        model.save(tmp_path)
    model.save(tmp_path, overwrite=True)
    assert_runs_as(tmp_path, theirs)
    assert np.array_equal(model.logits(IDS), cutaway.load(tmp_path).logits(IDS))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "truncated or damaged"),
        (lambda path: path.write_bytes(b""), "truncated or damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (lambda path: path.rename(path.with_name("pytorch_model.bin")), "only as a pickle"),
        (lambda path: path.unlink(), "has no weights"),
        (lambda path: path.with_name("config.json").unlink(), "has no config.json"),
        (lambda path: path.with_name("config.json").write_text("{"), "not valid JSON"),
        (lambda path: path.with_name("tokenizer.json").write_text("{}"), "tokenizer .* is damaged"),
        (
            lambda path: edit_tensors(path.parent, lambda t: {k: v for k, v in t.items() if "ln_f" not in k}),
            "ln_f.weight is missing",
        ),
        (
            lambda path: edit_tensors(path.parent, lambda t: t | {TABLE: t[TABLE][:5]}),
            "is 5 × 24 but should be 67 × 24",
        ),
        (
            lambda path: edit_tensors(path.parent, lambda t: t | {TABLE: t[TABLE].astype(np.int8)}),
            "stored as I8",
        ),
    ],
)
def test_a_damaged_folder_is_refused_with_its_cause(tmp_path, damage, message):
    tiny(tmp_path, "gpt2")
    damage(tmp_path / "model.safetensors")
    with pytest.raises(CutawayError, match=message):
        cutaway.load(tmp_path)


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("gpt2", {"model_type": "mamba"}, "model type 'mamba' is not supported"),
        ("gpt2", {"activation_function": "mish"}, "activation_function must be one of"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx = True"),
        ("gpt2", {"n_embd": "wide"}, "whole number"),
        ("gpt2", {"auto_map": {"AutoModel": "own.Model"}}, "never runs"),
        ("bert", {"position_embedding_type": "relative_key"}, "relative_key"),
        (
            "bert",
            {"architectures": ["BertForMultipleChoice"]},
            "BertForMultipleChoice is not supported",
        ),
        ("llama", {"rope_parameters": {"rope_type": "dynamic"}}, "'dynamic' is not supported"),
        ("llama", {"is_causal": False}, "is_causal = False"),
        ("bert", {"is_causal": True}, "is_causal = True"),
        ("qwen2", {"layer_types": 3}, "layer_types"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"sliding_window": 4}, "sliding_window = 4"),
        ("gpt2", {"layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ("llama", {"attention_chunk_size": 4}, "attention_chunk_size"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("qwen2", {"rope_parameters": {"full_attention": {"rope_theta": 9.0}}}, "each type of layer"),
        ("qwen3_moe", {"num_hidden_layers": 4, "mlp_only_layers": [2]}, "evenly spaced"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention = True"),
        ("gemma3_text", {"attn_logit_softcapping": 30.0}, "attn_logit_softcapping = 30.0"),
        ("deepseek_v2", {"norm_topk_prob": True}, "norm_topk_prob = True"),
        ("deepseek_v3", {"scoring_func": "softmax"}, "scoring_func = 'softmax'"),
        ("gpt_oss", {"swiglu_alpha": 1.0}, "swiglu_alpha = 1.0"),
        ("modernbert", {"norm_bias": True}, "norm_bias"),
        ("bloom", {"slow_but_exact": True}, "slow_but_exact = True"),
        ("starcoder2", {"use_bias": False}, "use_bias = False"),
    ],
)
def test_a_setting_that_changes_the_maths_is_never_ignored(tmp_path, family, changes, message):
    tiny(tmp_path, family)
    edit_json(tmp_path / "config.json", **changes)
    with pytest.raises(CutawayError, match=message):
        cutaway.load(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_key_that_transformers_reads_in_a_family_is_known(family):
    """So a key that only gets a warning is one that its model in transformers never looks at."""
    name = family.replace("-", "_").removesuffix("_text")
    source = Path(transformers.__file__).with_name("models") / name / f"modeling_{name}.py"
    parts = re.split(r"\n(?=class |def )", source.read_text(encoding="utf-8"))
    wrapper = r"Vision|MultiModal|PixelShuffle|Unfold|Conditional|(Gemma3|Qwen3_5(Moe)?)Model|PreTrained"
    text = [
        part for part in parts if not (family.endswith("_text") and re.search(wrapper, part.split("(")[0]))
    ]
    read = set(re.findall(r"""config(?:\.|, ")([a-z_]+)""", "".join(text)))
    read -= {"embedding_size"}  # its presence only turns off a check of the sizes
    assert "vocab_size" in read and unknown_keys(dict.fromkeys(read) | {"model_type": family}) == []


def test_an_unknown_key_is_pointed_out(tmp_path):
    tiny(tmp_path, "gpt2")
    edit_json(tmp_path / "config.json", logit_softcap=30)
    with pytest.warns(CutawayWarning, match="logit_softcap"):
        cutaway.load(tmp_path)


def test_a_change_is_refused_warned_of_or_harmless_by_what_it_does_to_the_weights(tmp_path):
    theirs = tiny(tmp_path, "gpt2")
    for change in ("kv_heads=2", "layers=3", "gated=true", "head=classify", "tied=false"):
        with pytest.raises(CutawayError, match=r"no longer fit.*train"):
            cutaway.load(f"{tmp_path}:{change}")
    for change in ("norm_placement=post", "layers=1", "activation=relu", "heads=2"):
        with pytest.warns(CutawayWarning, match="other than what its weights were trained for"):
            changed = cutaway.load(f"{tmp_path}:{change}")
        assert np.abs(changed.logits(IDS) - their_logits(theirs, IDS)).max() > 0.01
    assert_runs_as(f"{tmp_path}:dropout=0", theirs)
    assert np.array_equal(
        cutaway.load(f"{tmp_path}:head=none").hidden(IDS), cutaway.load(tmp_path).hidden(IDS)
    )


def test_an_untrained_preset_is_refused():
    with pytest.raises(CutawayError, match="no weights"):
        cutaway.load("tiny-gpt")


def test_a_task_with_no_head_says_what_the_model_can_do(tmp_path):
    tiny(tmp_path / "decoder", "gpt2")
    tiny(tmp_path / "bare", "bert", "none")
    with pytest.raises(CutawayError, match="cannot classify: it has a next-token head, for generate"):
        cutaway.load(tmp_path / "decoder").classify("Hi")
    with pytest.raises(CutawayError, match="cannot fill masks: it has no head"):
        cutaway.load(tmp_path / "bare").fill("[MASK]")
    with pytest.raises(CutawayError, match="cannot generate"):
        cutaway.load(tmp_path / "bare").generate([5])


def test_a_model_saved_over_another_does_not_inherit_its_tokenizer(tmp_path):
    cutaway.create("tiny-gpt:layers=1,width=8", tokenizer="gpt2").save(tmp_path)
    cutaway.create("tiny-gpt:vocab=9").save(tmp_path, overwrite=True)
    with pytest.raises(CutawayError, match="has no tokenizer"):
        cutaway.load(tmp_path).tokenize("Hi")


def test_a_small_model_outlives_its_file(tmp_path):
    theirs, model = tiny(tmp_path, "gpt2"), cutaway.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"")
    np.testing.assert_allclose(model.logits(IDS), their_logits(theirs, IDS), atol=2e-4)


@pytest.mark.filterwarnings("ignore::cutaway.CutawayWarning")
@pytest.mark.parametrize("family", RECENT)
def test_a_bad_value_of_any_key_is_refused_by_its_name_or_changes_nothing(family):
    config = tiny_config(family).to_dict()
    usual = cutaway.describe(config)
    rope = {key: one for key, one in config.get("rope_parameters", {}).items() if not isinstance(one, dict)}
    keys = {*config, *rope, *FAMILIES[family].keys, *FAMILIES[family].also_reads}
    for key in keys - {"architectures", "model_type", "rope_parameters", "rope_type", "type"}:
        for bad in ("many", -3, 10**400, [[1]], {"a": 1}):
            if isinstance(bad, int) and key == "apply_residual_connection_post_layernorm":
                continue  # a number is taken for true, as in transformers
            change = {"rope_parameters": rope | {key: bad}} if key in rope else {key: bad}
            try:
                assert cutaway.describe(config | change) == usual, change
            except CutawayError as error:
                assert key in str(error)
