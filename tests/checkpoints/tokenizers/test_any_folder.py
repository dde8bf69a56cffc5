"""Whatever side files a folder has, its ids are those of transformers, or it is refused by name."""

import json
import os
import random

import pytest
import transformers
from tokenizers.models import BPE
from vocabularies import vocabulary_files, write_files

from cutaway import CutawayError
from cutaway.checkpoints.tokenizers.reading import read_tokenizer

FOLDERS = int(os.environ.get("TOKENIZER_FOLDERS", 16))  # of each family; raise it to look for new faults
# These always come with a tokenizer.json.
WHOLE = (
    "granitemoe",
    "olmo2",
    "modernbert",
    "glm4_moe",
    "smollm3",
    "bloom",
    "deepseek_v3",
    "gpt_oss",
    "llama4",
)
# For each model type, the sorts of vocabulary and the classes that it is found with.
FAMILIES = {
    "gpt2": (["gpt2"], ["GPT2Tokenizer"]),
    "starcoder2": (["gpt2"], ["GPT2Tokenizer"]),
    "qwen2": (["gpt2"], ["Qwen2Tokenizer"]),
    "qwen3": (["gpt2"], ["Qwen2Tokenizer", "GPT2Tokenizer"]),
    "qwen3_moe": (["gpt2"], ["Qwen2Tokenizer"]),
    "bert": (["bert"], ["BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"]),
    "distilbert": (["bert"], ["BertTokenizer", "DistilBertTokenizer"]),
    "roberta": (["roberta"], ["RobertaTokenizer"]),
    "xlm-roberta": (["xlm-roberta"], ["XLMRobertaTokenizer"]),
    "mpnet": (["mpnet"], ["MPNetTokenizer"]),
    "bart": (["roberta"], ["BartTokenizer"]),
    "t5": (["t5"], ["T5Tokenizer"]),
    "llama": (["llama", "mistral"], ["LlamaTokenizer"]),
    "mistral": (["llama", "mistral", "unigram"], ["LlamaTokenizer"]),
    "mixtral": (["llama", "mistral"], ["LlamaTokenizer"]),
    "gemma2": (["gemma"], ["GemmaTokenizer"]),
    "gemma3": (["gemma"], ["GemmaTokenizer"]),
    "gpt_neox": (["neox"], ["GPTNeoXTokenizer"]),
    "phi": (["gpt2"], ["GPT2Tokenizer", "CodeGenTokenizer"]),
    "phi3": (["llama", "mistral"], ["LlamaTokenizer"]),
    "qwen3_next": (["gpt2"], ["Qwen2Tokenizer"]),
    **dict.fromkeys(("qwen3_5", "qwen3_5_text", "qwen3_5_moe_text"), (["gpt2"], ["Qwen3_5Tokenizer"])),
    **dict.fromkeys(WHOLE, (["gpt2"], ["GPT2Tokenizer"])),
}
SWITCHES = [
    *("add_bos_token", "add_eos_token", "add_prefix_space", "legacy", "split_special_tokens"),
    *("do_lower_case", "strip_accents", "do_basic_tokenize", "tokenize_chinese_chars"),
]
ROLES = ["bos_token", "eos_token", "pad_token", "sep_token", "cls_token", "mask_token", "image_token"]
NEW = ["[DRUG]", "<|tool|>", "<new>", "🦙🦙", "Zork", "東京都"]
CONTROLS = ["<s>", "</s>", "<mask>", "<pad>", "[MASK]", "[SEP]", "<|endoftext|>", "[INST]", "[REF]", "<unk>"]
WORDS = [
    " ",
    "  ",
    "\n",
    "\t",
    "the",
    " Room 365",
    "Éire",
    "cafe\u0301",
    "हिन्दी",
    "東京",
    "日本語",
    "🦙",
    "👩‍👩‍👧",
    "ｚork",
    "'s",
    "\0",
]


def some_text(draw):
    return "".join(draw.choices([*WORDS, *WORDS, *CONTROLS, *NEW], k=draw.randrange(1, 12)))


def flagged(draw, content):
    flags = ("lstrip", "rstrip", "single_word", "normalized", "special")
    return {"content": content} | {flag: draw.random() < 0.35 for flag in flags}


def some_folder(draw, family, folder):
    sorts, classes = FAMILIES[family]
    name, sort = draw.choice(classes), draw.choice(sorts)
    write_files(folder, vocabulary_files(sort) | {"config.json": {"model_type": family}})
    maker = transformers.TokenizersBackend if sort == "unigram" else getattr(transformers, name)
    parts = {}
    if name == "Qwen3_5Tokenizer":  # it does not look for these files
        parts = dict(
            zip(
                ("vocab", "merges"),
                BPE.read_file(f"{folder}/vocab.json", f"{folder}/merges.txt"),
                strict=True,
            )
        )
    original = (maker(**parts) if parts else maker.from_pretrained(folder)).backend_tokenizer
    # transformers drops the file's added tokens unless the list repeats them, and real lists do.
    own = {index: token.__getstate__() for index, token in original.get_added_tokens_decoder().items()}
    whole = draw.random() < 0.5 or family in WHOLE or sort == "gemma" or bool(parts)
    if whole:
        original.save(str(folder / "tokenizer.json"))

    settings = {key: draw.random() < 0.5 for key in SWITCHES if draw.random() < 0.3}
    named = draw.choice([name, name, f"{name}Fast", None, "PreTrainedTokenizerFast" if whole else name])
    if (
        family in ("qwen2", "qwen3_5", "qwen3_5_moe_text") and named == "PreTrainedTokenizerFast"
    ):  # the one exception: the file wins
        named = name
    if named or name not in ("BertTokenizer", classes[0]):
        settings["tokenizer_class"] = named or name
    if draw.random() < 0.3:
        settings["model_input_names"] = ["input_ids", *draw.sample(["token_type_ids", "attention_mask"], 1)]
    if draw.random() < 0.3:
        settings["truncation_side"] = draw.choice(["left", "right"])
    special_map, files = {}, {}
    for role in draw.sample(ROLES, draw.randrange(3)):
        target, token = draw.choice([settings, special_map]), draw.choice(NEW)
        as_dictionary = flagged(draw, token) | ({"__type": "AddedToken"} if target is settings else {})
        # In XLM-R's vocabulary, transformers spells a token that is null as the word "None".
        null = [None] if role in ("pad_token", "mask_token") and sort != "xlm-roberta" else []
        target[role] = draw.choice([token, token, as_dictionary, *null])
    if draw.random() < 0.4:
        key = draw.choice(["additional_special_tokens", "extra_special_tokens"])
        draw.choice([settings, special_map])[key] = draw.sample(NEW, 2)
    elif draw.random() < 0.2:
        settings["extra_special_tokens"] = {"audio_token": draw.choice(NEW)}

    first = original.get_vocab_size() + (draw.random() < 0.1)  # now and then, a gap in the numbering
    new = dict(enumerate(draw.sample(NEW, draw.randrange(3)), first))
    if draw.random() < 0.5:
        if own and draw.random() < 0.3:
            index = draw.choice(sorted(own))
            own[index] = flagged(draw, own[index]["content"])
        settings["added_tokens_decoder"] = own | {index: flagged(draw, text) for index, text in new.items()}
    if draw.random() < 0.5:
        files["added_tokens.json"] = {text: index for index, text in new.items()}
    if special_map:
        files["special_tokens_map.json"] = special_map
    return write_files(folder, files | {"tokenizer_config.json": settings})


def assert_alike(ours, theirs, texts, why):
    assert [ours.encode(text).ids for text in texts] == theirs(texts).input_ids, (why, texts)
    pair, expected = ours.encode(*texts[:2]), theirs(*texts[:2])
    assert pair.ids == expected.input_ids, why
    assert (pair.type_ids if ours.gives_segments else None) == expected.get("token_type_ids"), why
    assert ours.special_tokens == theirs.special_tokens_map, why
    assert ours.truncation_side == theirs.truncation_side, why


@pytest.mark.parametrize("family", FAMILIES)
def test_ids_equal_transformers_before_and_after_saving(tmp_path, family):
    accepted = 0
    for seed in range(FOLDERS):
        draw = random.Random(f"{family} {seed}")
        folder = some_folder(draw, family, tmp_path / str(seed))
        why = {path.name: path.read_text() for path in folder.glob("*token*[gps].json")}, folder
        try:
            ours = read_tokenizer(folder)
        except CutawayError as error:
            assert "next free id" in str(error), why
            continue
        accepted += 1
        texts = [some_text(draw) for _ in range(30)]
        assert_alike(ours, transformers.AutoTokenizer.from_pretrained(folder), texts, why)

        copy = write_files(tmp_path / f"{seed}-copy", {"config.json": json.dumps({"model_type": family})})
        ours.save(copy, family)
        saved = transformers.AutoTokenizer.from_pretrained(copy)
        assert_alike(ours, saved, texts, ("saved", why))
        assert_alike(read_tokenizer(copy), saved, texts, ("read again", why))
    assert accepted >= 0.75 * FOLDERS
