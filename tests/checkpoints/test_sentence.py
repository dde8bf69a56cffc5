"""A sentence-transformers folder gives that library's results, or is refused by name."""

import json
import shutil

import numpy as np
import pytest
import torch
from oracle import edit_json
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer

import cutaway
from cutaway import CutawayError

TEXT = "who wrote Emma jane austen did London calling"
PAIR = ("who wrote Emma", "Jane austen did London calling")
SETTINGS = "sentence_bert_config.json"

pytestmark = pytest.mark.filterwarnings("ignore::cutaway.errors.TruncationWarning")


@pytest.fixture
def encoder(tmp_path, tiny_bert):
    """A function that saves a SentenceTransformer whose pooling is followed by the given modules."""

    def save(*modules):
        tiny_bert(tmp_path / "bert")
        parts = [Transformer(str(tmp_path / "bert")), Pooling(24, "mean"), *modules]
        SentenceTransformer(modules=parts).save(str(tmp_path / "encoder"), create_model_card=False)
        return tmp_path / "encoder"

    return save


@pytest.fixture
def reranker(tmp_path, tiny_bert):
    tiny_bert(tmp_path / "bert", "classify", num_labels=1)
    model = CrossEncoder(str(tmp_path / "bert"), activation_fn=torch.nn.Identity())
    model.save(str(tmp_path / "reranker"), create_model_card=False)
    return tmp_path / "reranker"


@pytest.mark.parametrize(
    ("file", "settings"),
    [
        (SETTINGS, {"processing_kwargs": {"text": {"max_length": 5, "padding": "max_length"}}}),
        (SETTINGS, {"processing_kwargs": {"text": {"max_length": 5}, "common": {"max_length": 7}}}),
        (SETTINGS, {"max_seq_length": 4, "tokenizer_args": {"model_max_length": 6}}),
        (SETTINGS, {"query_length": 4, "do_lower_case": True}),
        ("sentence_roberta_config.json", {"max_seq_length": 4}),
    ],
)
def test_settings_that_cut_or_change_the_text_are_followed(encoder, file, settings):
    folder = encoder(Normalize())
    edit_json((folder / SETTINGS).rename(folder / file), **settings)
    ours = cutaway.load(folder).embed([TEXT], too_long="truncate")
    np.testing.assert_allclose(ours, SentenceTransformer(str(folder)).encode([TEXT]), atol=1e-5)


def test_a_folder_that_uses_its_chat_template_is_refused(tmp_path, tiny_bert):
    tiny_bert(tmp_path / "bert")
    (tmp_path / "bert/chat_template.jinja").write_text("query {{ messages[0].content }}")
    SentenceTransformer(str(tmp_path / "bert")).save(str(tmp_path / "saved"), create_model_card=False)
    with pytest.raises(CutawayError, match="through its chat template"):
        cutaway.load(tmp_path / "saved").embed(TEXT)


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        (SETTINGS, {"processing_kwargs": {"text": {"add_special_tokens": False}}}, "text.add_special_tokens"),
        (SETTINGS, {"config_args": {"num_hidden_layers": 1}}, "config_kwargs.num_hidden_layers"),
        (SETTINGS, {"tokenizer_args": {"do_lower_case": True}}, "processor_kwargs.do_lower_case"),
        (SETTINGS, {"tokenizer_name_or_path": "someone/other"}, "tokenizer_name_or_path"),
        (SETTINGS, {"transformer_task": "fill-mask"}, "transformer_task"),
        (SETTINGS, {"modality_config": {"text": {"method_output_name": "pooler_output"}}}, "pooler_output"),
        ("2_Normalize/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
    ],
)
def test_any_other_setting_is_refused_by_name(encoder, file, settings, named):
    folder = encoder(Normalize())
    edit_json(folder / file, **settings)
    with pytest.raises(CutawayError, match=named):
        cutaway.load(folder).embed(TEXT)


@pytest.mark.parametrize(
    ("change", "named"), [({"type": "own.Transformer"}, "own.Tr"), ({"path": "0_a"}, "0_a")]
)
def test_a_transformer_module_that_is_not_the_loaded_model_is_refused(encoder, change, named):
    first, *others = json.loads((path := encoder() / "modules.json").read_text())
    path.write_text(json.dumps([first | change, *others]))
    with pytest.raises(CutawayError, match=named):
        cutaway.load(path.parent).embed(TEXT)


def test_a_cross_encoders_prompt_case_and_limit_are_followed(reranker):
    edit_json(
        reranker / "config_sentence_transformers.json", prompts={"q": "query "}, default_prompt_name="q"
    )
    edit_json(reranker / SETTINGS, do_lower_case=True, max_seq_length=10)
    ours = cutaway.load(reranker).classify(PAIR[0], pair=PAIR[1], too_long="truncate")
    np.testing.assert_allclose(ours.logits, CrossEncoder(str(reranker)).predict([PAIR]), atol=1e-5)
    edit_json(reranker / SETTINGS, processing_kwargs={"text": {"truncation": "only_second"}})
    with pytest.raises(CutawayError, match="truncation = 'only_second'"):
        cutaway.load(reranker).classify(PAIR[0], pair=PAIR[1])


def test_a_saved_copy_keeps_its_dense_module(encoder, tmp_path):
    folder = encoder(Dense(24, 4))
    cutaway.load(folder).save(tmp_path / "copy")
    vectors = [SentenceTransformer(str(one)).encode(TEXT) for one in (folder, tmp_path / "copy")]
    np.testing.assert_allclose(vectors[1], vectors[0], atol=1e-6)
    cutaway.create("tiny-gpt:vocab=9").save(tmp_path / "copy", overwrite=True)
    assert {path.name for path in (tmp_path / "copy").iterdir()} == {"config.json", "model.safetensors"}


def test_a_loaded_model_keeps_its_settings_when_its_folder_is_deleted(encoder, tmp_path):
    folder = encoder(Normalize())
    expected, model = SentenceTransformer(str(folder)).encode([TEXT]), cutaway.load(folder)
    shutil.rmtree(folder)
    model.save(tmp_path / "copy")
    for vectors in (model.embed([TEXT]), SentenceTransformer(str(tmp_path / "copy")).encode([TEXT])):
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_a_saved_reranker_keeps_its_activation(tmp_path):
    cutaway.load("cross-encoder/ms-marco-MiniLM-L6-v2").save(tmp_path)
    score = CrossEncoder(str(tmp_path)).predict(("Who wrote Emma?", "Jane Austen did."))
    assert score == pytest.approx(-2.974, abs=1e-3)


def test_a_reranker_saved_without_its_head_is_no_longer_called_one(reranker, tmp_path):
    edit_json(reranker / "config.json", sbert_ce_default_activation_function="torch.nn.Identity")
    cutaway.load(f"{reranker}:head=none").save(tmp_path / "copy")
    assert "sbert" not in (tmp_path / "copy/config.json").read_text()
    assert not (tmp_path / "copy/modules.json").exists()
