"""A multimodal checkpoint gives its text model, and says so. A quantised one is described, and never run."""

import json

import numpy as np
import pytest
import torch
import transformers
from command import cutaway as command
from corpora import PROSE
from oracle import AUTO, edit_json, edit_tensors, some_ids, their_logits, tiny
from safetensors.torch import save_file

import cutaway
from cutaway import CutawayError, CutawayWarning
from cutaway.checkpoints.hub import Repository

IDS = some_ids(30, vocab=60)  # the ids above stand for images
_SIGHT = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 4}
_TOWER = _SIGHT | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 8}
_QWEN = _SIGHT | {"depth": 1, "num_heads": 2, "out_hidden_size": 24, "num_position_embeddings": 4}
_PROJECTOR = dict.fromkeys(("projector_input_dim", "projector_output_dim", "vision_output_dim"), 8)
WRAPPERS = {
    "gemma3": ("gemma3_text", _TOWER),
    "llama4": ("llama4_text", _TOWER | _PROJECTOR),
    "qwen3_5": ("qwen3_5_text", _QWEN),
    "qwen3_5_moe": ("qwen3_5_moe_text", _QWEN),
    "llava": ("llama", _TOWER | {"model_type": "clip_vision_model"}),
}


def multimodal(folder, kind, **outer):
    family, vision = WRAPPERS[kind]
    text = tiny(folder, family).config.to_dict()
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=dict(vision), **outer)
    model = transformers.AutoModelForImageTextToText.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0.0, 0.3)
    model.save_pretrained(folder)
    return model


def load(given):
    with pytest.warns(CutawayWarning, match="is multimodal. This is its text model alone") as caught:
        model = cutaway.load(given)
    assert len(caught) == 1
    return model


@pytest.mark.parametrize(
    "outer", [{}, {"tie_word_embeddings": True}, {"tie_word_embeddings": False}], ids=str
)
@pytest.mark.parametrize("kind", WRAPPERS)
def test_a_whole_checkpoint_runs_and_counts_as_its_text_model(tmp_path, kind, outer):
    theirs = multimodal(tmp_path / "theirs", kind, **outer)
    expected = their_logits(theirs, IDS)
    text = [one for name, one in theirs.named_parameters() if "language_model" in name or "lm_head" in name]
    for given in (tmp_path / "theirs", theirs):
        ours = load(given)
        np.testing.assert_allclose(ours.logits(IDS), expected, atol=2e-4)
        assert ours.architecture.parameter_count == sum(one.numel() for one in text)
    ours.save(tmp_path / "ours")
    np.testing.assert_allclose(
        their_logits(AUTO["next-token"].from_pretrained(tmp_path / "ours"), IDS), expected, atol=2e-4
    )


def test_qwens_own_files_have_stacked_experts_and_a_block_for_further_tokens(tmp_path):
    theirs = multimodal(tmp_path, "qwen3_5_moe")
    tensors = theirs.state_dict() | {"mtp.fc.weight": torch.ones(24, 48), "mtp.norm.weight": torch.ones(24)}
    assert "model.language_model.layers.0.mlp.experts.gate_up_proj" in tensors
    save_file(tensors, tmp_path / "model.safetensors")
    np.testing.assert_allclose(load(tmp_path).logits(IDS), their_logits(theirs, IDS), atol=2e-4)


@pytest.mark.parametrize("family", ["deepseek_v3", "glm4_moe"])
def test_a_last_block_that_predicts_further_tokens_is_left_out_and_no_other_is(tmp_path, family):
    theirs, spare = tiny(tmp_path, family), np.ones((24, 48), np.float32)
    edit_tensors(tmp_path, lambda tensors: tensors | {"model.layers.3.eh_proj.weight": spare})
    np.testing.assert_allclose(cutaway.load(tmp_path).logits(IDS), their_logits(theirs, IDS), atol=2e-4)
    edit_tensors(tmp_path, lambda tensors: tensors | {"model.layers.2.eh_proj.weight": spare})
    with pytest.raises(CutawayError, match=r"does not explain: model\.layers\.2\.eh_proj"):
        cutaway.load(tmp_path)


def test_a_multimodal_classifier_is_its_text_models(tmp_path):
    config = multimodal(tmp_path, "gemma3", num_labels=3).config
    theirs = transformers.Gemma3ForSequenceClassification(config).eval()
    theirs.save_pretrained(tmp_path)
    np.testing.assert_allclose(load(tmp_path).logits(IDS), their_logits(theirs, IDS), atol=2e-4)


def test_saving_never_replaces_a_multimodal_model(tmp_path):
    multimodal(tmp_path, "gemma3")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for overwrite in (False, True):
        with pytest.raises(CutawayError, match="vision weights would be lost"):
            load(tmp_path).save(tmp_path, overwrite=overwrite)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_the_command_says_that_it_shows_the_text_model(tmp_path):
    transformers.Gemma3Config().save_pretrained(tmp_path)
    done = command("cost", tmp_path, "--json")
    assert "its text model alone, a gemma3_text" in done.stderr
    assert json.loads(done.stdout)["parameters"] == cutaway.cost({"model_type": "gemma3_text"}).parameters


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gemma"}, "type 'gemma' is not supported"),
        ({"model_type": "kimi_k2", "architectures": ["DeepseekV3ForCausalLM"]}, "'kimi_k2' is not supported"),
        ({"model_type": "deepseek_v32"}, "'deepseek_v32' is not supported"),
        (
            {"model_type": "gemma3n", "text_config": {"model_type": "gemma3n_text"}},
            "'gemma3n' .* 'gemma3n_text'",
        ),
        ({"model_type": "mllama", "text_config": {"hidden_size": 8}}, "'mllama' is not supported"),
        ({"model_type": "qwen3_5", "hidden_size": 8}, "'qwen3_5' is not supported without a text_config"),
        ({"model_type": "llava", "text_config": {"model_type": "llama", "text_config": {}}}, "text_config"),
        (
            {
                "model_type": "own_vl",
                "text_config": {"model_type": "llama"},
                "auto_map": {"AutoModel": "a.B"},
            },
            "never runs",
        ),
        ({"model_type": "phi3", "auto_map": {"AutoModelForCausalLM": "mine.Phi3Steered"}}, "never runs"),
        (
            {"model_type": "gemma2", "auto_map": {"AutoModelForCausalLM": "mine.Gemma2ForCausalLM"}},
            "never runs",
        ),
    ],
)
def test_a_model_that_is_only_like_a_family_is_refused_by_name(config, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.describe(config)


def test_a_quantised_folder_draws_and_costs_and_is_refused_wherever_it_would_run(tmp_path):
    tiny(folder := tmp_path / "model", "llama")
    plain = cutaway.cost(folder)
    edit_json(folder / "config.json", "dtype", quantization_config={"quant_method": "awq", "bits": 4})
    cost = cutaway.cost(folder)
    assert (cost.parameters, cost.kv_cache_bytes) == (plain.parameters, plain.kv_cache_bytes // 2)
    assert (cost.quantization, plain.quantization) == ("awq", None) and "awq" in str(cost)
    assert "attention" in cutaway.draw(folder).text()
    for verb, *rest in [("generate", "Hi"), ("serve",), ("cost", "--measure")]:
        assert "quantised" in command(verb, folder, *rest, status=2).stderr
    with pytest.raises(CutawayError, match=r"quantised .*'awq'"):
        cutaway.train(folder, PROSE, output=tmp_path / "run")


@pytest.mark.parametrize(("name", "method"), [("gpt-oss-20b", "mxfp4"), ("deepseek-v3", "fp8")])
def test_a_quantised_preset_is_refused_with_no_request_however_large_it_is(
    tmp_path, monkeypatch, name, method
):
    monkeypatch.delattr(Repository, "_download_config")
    for use in (
        lambda: cutaway.load(name),
        lambda: cutaway.load(f"{name}:layers=2"),
        lambda: cutaway.cost(name, measure=True),
        lambda: cutaway.train(name, PROSE, output=tmp_path),
    ):
        with pytest.raises(CutawayError, match=f"quantised .*'{method}'"):
            use()
