"""From a token classifier's tags to entities, in any script and across chunks."""

import shutil

import pytest
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from oracle import pretrained, real, tiny

import cutaway

NER = "dslim/bert-base-NER"
LABELS = ["O", "B-LOC", "I-LOC"]


def tagger(folder, tokenizer, tags):
    """A model that gives each token the tag that `tags` lists for it, and O to the rest."""
    if tokenizer:
        shutil.copy(hf_hub_download(tokenizer, "tokenizer.json"), folder)
    core = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    sizes = {"vocab_size": core.get_vocab_size(), "hidden_size": 4, "num_attention_heads": 1}
    model = tiny(folder, "xlm-roberta", "tokens", id2label=dict(enumerate(LABELS)), **sizes)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.fill_(name.endswith("LayerNorm.weight"))
        table = model.get_input_embeddings().weight
        table[:, 0] = 1
        for token, tag in tags.items():
            table[core.token_to_id(token)] = torch.eye(4)[LABELS.index(tag)]
        model.classifier.weight.copy_(torch.eye(3, 4))
    model.save_pretrained(folder)
    return cutaway.load(folder, threads=1)


@pytest.fixture(scope="module")
def multilingual(tmp_path_factory):
    beginnings = ["▁日本", "美国", "東京", "▁Berlin", "Berlin", "Par", "▁New", "▁Ham", "กรุงเทพ"]
    tags = dict.fromkeys(beginnings, "B-LOC") | dict.fromkeys(["▁York", "タ", "ワー"], "I-LOC")
    return tagger(tmp_path_factory.mktemp("tagger"), "FacebookAI/xlm-roberta-base", tags)


def found(model, text):
    entities = model.classify(text, too_long="chunk").entities
    assert all(text[entity.start : entity.end] == entity.text for entity in entities)
    return [(entity.text, entity.start) for entity in entities]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("日本和美国", [("日本", 0), ("美国", 3)]),
        ("猫和美国", [("美国", 2)]),
        ("私は東京タワーに行く", [("東京タワー", 2)]),
        ("ฉันอยู่กรุงเทพวันนี้", [("กรุงเทพ", 7)]),
        ("我在Berlin工作", [("Berlin", 2)]),
    ],
)
def test_entities_are_found_in_scripts_without_spaces(multilingual, text, expected):
    assert found(multilingual, text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Greetings from Berlin!", [("Berlin", 15)]),
        ('He said "Paris" twice', [("Paris", 9)]),
        ("(Paris/Berlin)", [("Paris", 1), ("Berlin", 7)]),
        ("In Berlin🎉 and New\nYork's parks", [("Berlin", 3), ("New\nYork", 15)]),
        ("To Hamtramck, then", [("Hamtramck", 3)]),  # the first piece still speaks for a whole word
    ],
)
def test_punctuation_beside_an_entity_is_no_part_of_it(multilingual, text, expected):
    assert found(multilingual, text) == expected


def test_a_character_that_is_split_into_bytes_stays_whole(tmp_path):
    model = tagger(tmp_path, "FacebookAI/roberta-base", {"æĹ": "B-LOC", "æľ": "I-LOC"})
    assert found(model, "和日本和") == [("日本", 1)]


def test_a_lone_space_may_carry_a_words_tag_and_a_bracket_in_its_first_token_is_left_out(tmp_path):
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁in", "Ł", "ódź", "▁(Oslo", ")"]
    core = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 3))
    core.pre_tokenizer, core.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    core.save(str(tmp_path / "tokenizer.json"))
    model = tagger(tmp_path, None, {"▁": "B-LOC", "▁(Oslo": "B-LOC"})
    assert found(model, "Łódź in Łódź (Oslo)") == [("Łódź", 0), ("Łódź", 8), ("Oslo", 14)]


def test_an_entity_is_found_once_wherever_it_falls_among_the_chunks(multilingual):
    for before in range(100):
        text = "tea " * before + "New York " + "tea " * (100 - before)
        assert found(multilingual, text) == [("New York", 4 * before)]
    assert len(found(multilingual, "New York " * 200)) == 200


def test_an_entity_in_the_middle_of_a_long_text_is_what_transformers_finds_with_a_stride():
    filler = "The tea was cold. " * 60
    text = filler + "He studied at the University of New Mexico for two years. " + filler
    model, tokenizer = pretrained(NER, "tokens")
    pipeline = transformers.pipeline(
        "ner", model, tokenizer=tokenizer, aggregation_strategy="first", stride=128
    )
    expected = [(one["entity_group"], one["start"], one["end"]) for one in pipeline(text)]
    entities = real(NER).classify(text, too_long="chunk").entities
    assert [(one.label, one.start, one.end) for one in entities] == expected
    assert [one.text for one in entities] == ["University of New Mexico"]
