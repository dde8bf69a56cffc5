"""Tiny random checkpoints of T5, BART and Marian, compared with transformers through save and load."""

import json
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from oracle import AUTO, ENCODER_DECODERS, VOCAB, edit_json, edit_tensors, some_ids, their_logits, tiny
from safetensors.numpy import load_file
from transformers.models.t5.modeling_t5 import T5Attention
from vocabularies import vocabulary_files, write_files

import cutaway
from cutaway import CutawayError, CutawayWarning
from cutaway.nodes import RelativeBias

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")

SOURCE, TARGET = some_ids(48), some_ids(31, seed=1)  # both are longer than the tiny T5's max_distance
VARIANTS = [
    *((family, {}) for family in ENCODER_DECODERS),
    ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    ("t5", {"feed_forward_proj": "gated-silu", "num_decoder_layers": None}),
    ("t5", {"feed_forward_proj": "gelu"}),
    ("t5", {"feed_forward_proj": "gated-gelu", "dense_act_fn": "gelu"}),
    ("bart", {"scale_embedding": True, "activation_function": "relu", "num_hidden_layers": 1}),
    ("marian", {"share_encoder_decoder_embeddings": False, "scale_embedding": False}),
    ("marian", {"share_encoder_decoder_embeddings": False, "tie_word_embeddings": False}),
    ("marian", {"d_model": 21, "encoder_attention_heads": 3, "decoder_attention_heads": 7}),
]


def assert_runs_as(ours, theirs):
    expected = their_logits(theirs, SOURCE, decoder_input_ids=TARGET)
    np.testing.assert_allclose(ours.logits(SOURCE, target=TARGET), expected, atol=2e-4)


def reloaded(folder, auto=AUTO["seq2seq"]):
    model, report = auto.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def assert_loads_and_saves(folder, theirs, family):
    for backend in ("native", "torch"):
        ours = cutaway.load(folder, backend=backend)
        assert_runs_as(ours, theirs)
        ours.save(folder / backend)
        assert config_of(folder / backend)["model_type"] == family
        assert_runs_as(ours, reloaded(folder / backend))
        assert_runs_as(cutaway.load(folder / backend), theirs)
    return ours


def another_table(seed):
    return np.random.default_rng(seed).normal(0, 0.3, (VOCAB, 24)).astype(np.float32)


@pytest.mark.parametrize(("family", "changes"), VARIANTS)
def test_logits_and_counts_equal_transformers_through_save_and_load(tmp_path, family, changes):
    theirs = tiny(tmp_path, family, **changes)
    ours = assert_loads_and_saves(tmp_path, theirs, family)
    fixed = 2 * 48 * theirs.config.d_model if family == "marian" else 0  # its sinusoids
    assert ours.architecture.parameter_count == theirs.num_parameters() - fixed


@pytest.mark.parametrize(("family", "changes"), [*VARIANTS[:3], ("t5", {"feed_forward_proj": "gated-gelu"})])
def test_gradients_equal_transformers(tmp_path, family, changes):
    """Their gradients are saved as a checkpoint, which brings them to our names and layout."""
    theirs = tiny(tmp_path / "weights", family, **changes)
    ours = cutaway.load(tmp_path / "weights", backend="torch").module
    source, target, labels = torch.tensor([SOURCE]), torch.tensor([TARGET]), torch.tensor(some_ids(31, 2))
    torch.nn.functional.cross_entropy(theirs(source, decoder_input_ids=target).logits[0], labels).backward()
    torch.nn.functional.cross_entropy(ours(target, source=source)[0], labels).backward()
    for parameter in theirs.parameters():
        parameter.data = parameter.data if parameter.grad is None else parameter.grad
    theirs.save_pretrained(tmp_path / "gradients")
    expected = cutaway.load(tmp_path / "gradients")._backend.weights()
    for name, parameter in ours.named_parameters():
        assert np.abs(expected[name]).max() > 0
        np.testing.assert_allclose(parameter.grad, expected[name], atol=2e-5, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("two_sided", [False, True])
def test_the_buckets_of_distances_are_those_of_transformers(two_sided):
    for buckets, distance in product([4, 5, 8, 12, 31, 32, 64, 128], [20, 33, 64, 100, 128, 256, 1000]):
        if distance > buckets // 2:
            offsets = torch.arange(-distance - 50, distance + 51)
            theirs = T5Attention._relative_position_bucket(offsets, two_sided, buckets, distance).tolist()
            ours = RelativeBias("relative", 1, buckets, distance, two_sided).bucket_by_offset()
            assert ours[:1] * 50 + ours + ours[-1:] * 50 == theirs, (buckets, distance)


def test_barts_classifier_equals_transformers(tmp_path):
    theirs, ids = tiny(tmp_path, "bart", "classify"), [1, *some_ids(9), 2, 2, *some_ids(5, 1), 2]
    edit_json(tmp_path / "config.json", "id2label", "label2id")  # which leaves BART's three labels
    for backend in ("native", "torch"):
        ours = cutaway.load(tmp_path, backend=backend)
        np.testing.assert_allclose(ours.logits(ids), their_logits(theirs, ids), atol=2e-4)
    ours.save(tmp_path / "saved")
    saved = reloaded(tmp_path / "saved", AUTO["classify"])
    np.testing.assert_allclose(their_logits(saved, ids), their_logits(theirs, ids), atol=2e-4)


@pytest.mark.parametrize("family", ENCODER_DECODERS)
def test_a_bare_model_gives_transformers_states_and_keeps_its_tied_head(tmp_path, family):
    expected = their_logits(tiny(tmp_path, family, "none"), SOURCE, decoder_input_ids=TARGET)
    assert_runs_as(cutaway.load(tmp_path), AUTO["seq2seq"].from_pretrained(tmp_path))
    bare = cutaway.load(f"{tmp_path}:head=none")
    np.testing.assert_allclose(bare.hidden(SOURCE, target=TARGET), expected, atol=2e-4)
    bare.save(tmp_path / "saved")
    saved = AUTO["none"].from_pretrained(tmp_path / "saved")
    np.testing.assert_allclose(their_logits(saved, SOURCE, decoder_input_ids=TARGET), expected, atol=2e-4)


def test_t5s_encoder_alone_equals_transformers(tmp_path):
    tiny(tmp_path / "whole", "t5", feed_forward_proj="gated-gelu")
    theirs = transformers.T5EncoderModel.from_pretrained(tmp_path / "whole")
    theirs.save_pretrained(tmp_path / "encoder")
    expected = their_logits(theirs, SOURCE)
    for backend in ("native", "torch"):
        ours = cutaway.load(tmp_path / "encoder", backend=backend)
        np.testing.assert_allclose(ours.hidden(SOURCE), expected, atol=2e-4)
    ours.save(tmp_path / "saved")
    saved = reloaded(tmp_path / "saved", transformers.T5EncoderModel)
    np.testing.assert_allclose(their_logits(saved, SOURCE), expected, atol=2e-4)


@pytest.mark.parametrize("version", [4, 5])
def test_flan_t5_keeps_its_own_head_as_either_version_of_transformers_saves_it(tmp_path, version):
    tiny(tmp_path, "t5", tie_word_embeddings=False)
    assert config_of(tmp_path)["tie_word_embeddings"]
    edit_tensors(tmp_path, lambda tensors: tensors | {"lm_head.weight": another_table(0)})
    if version == 4:
        edit_json(tmp_path / "config.json", "scale_decoder_outputs", tie_word_embeddings=False)
    ours = assert_loads_and_saves(tmp_path, reloaded(tmp_path), "t5")
    assert not ours.architecture.recipe.tied
    assert config_of(tmp_path / "native")["tie_word_embeddings"] is False


@pytest.mark.parametrize(
    "names",
    [["decoder.embed_tokens"], ["encoder.embed_tokens"], ["shared", "encoder.embed_tokens", "lm_head"]],
)
def test_the_table_of_tokens_is_found_under_any_of_its_names(tmp_path, names):
    theirs = tiny(tmp_path, "t5")
    copies = [f"{name}.weight" for name in names]
    edit_tensors(tmp_path, lambda tensors: dict.fromkeys(copies, tensors.pop("shared.weight")) | tensors)
    ours = assert_loads_and_saves(tmp_path, theirs, "t5")
    assert ours.architecture.parameter_count == theirs.num_parameters()


@pytest.mark.parametrize("name", ["model.encoder.embed_tokens.weight", "lm_head.weight"])
def test_a_copy_of_the_table_that_differs_is_kept(tmp_path, name):
    tiny(tmp_path, "bart")
    edit_tensors(tmp_path, lambda tensors: tensors | {name: another_table(0)})
    with pytest.warns(CutawayWarning, match=f"{name} differs"):
        ours = cutaway.load(tmp_path)
    assert_runs_as(ours, reloaded(tmp_path))
    ours.save(tmp_path / "saved")
    assert_runs_as(cutaway.load(tmp_path / "saved"), reloaded(tmp_path))


def test_a_shared_table_that_no_stack_reads_is_reported(tmp_path):
    theirs = tiny(tmp_path, "bart", tie_word_embeddings=False)
    with pytest.warns(CutawayWarning, match="model.shared.weight, which neither stack reads"):
        assert_loads_and_saves(tmp_path, theirs, "bart")


def test_a_logit_bias_that_is_left_out_is_zero(tmp_path):
    tiny(tmp_path, "bart").half().save_pretrained(tmp_path)
    edit_tensors(tmp_path, lambda tensors: {key: tensors[key] for key in tensors if "logits_bias" not in key})
    assert_loads_and_saves(tmp_path, reloaded(tmp_path), "bart")
    assert config_of(tmp_path / "native")["dtype"] == "float16"


def test_marians_stored_sinusoids_are_checked(tmp_path):
    theirs = tiny(tmp_path, "marian")
    tables = {name: one.numpy() for name, one in theirs.state_dict().items() if "embed_positions" in name}
    edit_tensors(
        tmp_path, lambda tensors: tensors | {name: tables[name].astype(np.float16) for name in tables}
    )
    assert_runs_as(cutaway.load(tmp_path), theirs)
    edit_tensors(tmp_path, lambda tensors: tensors | {name: tables[name] * 0.9 for name in tables})
    with pytest.warns(CutawayWarning, match="said to have sinusoids"):
        assert_runs_as(cutaway.load(tmp_path), reloaded(tmp_path))


def test_t5s_context_can_be_raised_and_is_saved(tmp_path):
    theirs, source = tiny(tmp_path, "t5"), some_ids(600)
    edit_json(tmp_path / "config.json", "n_positions")
    assert cutaway.describe(tmp_path).context == 512
    longer = cutaway.load(f"{tmp_path}:context=2048")
    expected = their_logits(theirs, source, decoder_input_ids=TARGET)
    np.testing.assert_allclose(longer.logits(source, target=TARGET), expected, atol=2e-4)
    longer.save(tmp_path / "saved")
    assert cutaway.describe(tmp_path / "saved").context == 2048


@pytest.mark.parametrize(
    ("config", "fault"),
    [
        ({"model_type": "t5", "architectures": ["T5ForQuestionAnswering"]}, "class T5ForQuestionAnswering"),
        ({"model_type": "t5", "feed_forward_proj": "gated-mish"}, "feed_forward_proj"),
        ({"model_type": "t5", "d_model": "wide"}, "d_model"),
        ({"model_type": "bart", "architectures": ["BartForCausalLM"]}, "class BartForCausalLM"),
        ({"model_type": "bart", "encoder_layers": 0}, "encoder layers"),
        ({"model_type": "bart", "is_encoder_decoder": False}, "is_encoder_decoder"),
        ({"model_type": "mpnet", "relative_attention_num_buckets": 64}, "relative_attention_num_buckets"),
        (
            {"model_type": "marian", "share_encoder_decoder_embeddings": False, "decoder_vocab_size": 9},
            "Separate vocabularies .* 58101.* 9",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, config, fault):
    with pytest.raises(CutawayError, match=fault):
        cutaway.describe(write_files(tmp_path, {"config.json": config}))


def assert_generates_as(ours, folder, source):
    done = ours.generate(source, max_tokens=12)
    theirs = AUTO["seq2seq"].from_pretrained(folder).generate(torch.tensor([source]), max_new_tokens=12)
    written = theirs[0, 1:].tolist()
    assert written[: len(done.token_ids)] == done.token_ids and len(written) - len(done.token_ids) <= 1
    assert cutaway.load(folder).generate(source, max_tokens=12).token_ids == done.token_ids


def test_the_generation_settings_of_an_old_config_survive_a_save(tmp_path):
    tiny(tmp_path, "marian")
    (tmp_path / "generation_config.json").unlink()
    settings = {"num_beams": 3, "bad_words_ids": [[7]], "no_repeat_ngram_size": 2}
    edit_json(tmp_path / "config.json", normalize_before=False, static_position_embeddings=True, **settings)
    ours = cutaway.load(tmp_path)
    ours.save(tmp_path / "saved")
    assert json.loads((tmp_path / "saved/generation_config.json").read_text()).items() >= settings.items()
    assert_generates_as(ours, tmp_path / "saved", SOURCE)


SMALL = "tiny-transformer:layers=1,encoder.layers=2,width=16,heads=2,multipliers.embedding=4"


@pytest.mark.parametrize("tokens", [None, "marian", "t5"])
@pytest.mark.parametrize(
    ("name", "model_type"),
    [
        (f"{SMALL},embedding.interleaved=false", "marian"),
        (f"{SMALL},positions=learned,embedding.position_offset=2,embedding.norm=true", "bart"),
        ("flan-t5-small:layers=1,encoder.layers=2,width=16,ffn_width=8", "t5"),
        (SMALL, "cutaway"),
    ],
)
def test_a_new_model_with_lora_is_saved_so_that_it_generates_the_same(tmp_path, name, model_type, tokens):
    tokenizer, vocab = None, VOCAB
    if tokens:
        tokenizer = write_files(
            tmp_path / "tokens", vocabulary_files(tokens) | {"config.json": {"model_type": tokens}}
        )
        vocab = len(transformers.AutoTokenizer.from_pretrained(tokenizer))
    architecture, random = cutaway.describe(f"{name},vocab={vocab},lora_rank=2"), np.random.default_rng(0)
    weights = {key: random.normal(one.mean, 0.3, one.shape) for key, one in architecture.parameters.items()}
    ours = cutaway.create(architecture, weights, tokenizer=tokenizer)
    ours.save(tmp_path / "saved")
    assert config_of(tmp_path / "saved")["model_type"] == model_type
    assert not [key for key in load_file(tmp_path / "saved/model.safetensors") if "lora" in key]
    again = cutaway.load(tmp_path / "saved")
    np.testing.assert_allclose(again.logits(SOURCE), ours.logits(SOURCE), atol=2e-4)
    if model_type != "cutaway":
        assert_runs_as(ours, reloaded(tmp_path / "saved"))
        assert_generates_as(ours, tmp_path / "saved", SOURCE)
    if tokens:
        text = "Hello there, red and blue!"
        assert (
            ours.tokenize(text)
            == transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")(text).input_ids
        )
        assert again.generate(text, max_tokens=9).text == ours.generate(text, max_tokens=9).text
