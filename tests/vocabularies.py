"""Tiny vocabularies of each sort, learnt from prose.txt by the libraries that make real ones."""

import io
import json
from functools import cache
from pathlib import Path

import sentencepiece
import tokenizers
from tokenizers import models, normalizers, pre_tokenizers, trainers

LINES = [
    *(Path(__file__).parent / "prose.txt").read_text().splitlines(),
    *["Room 365 is in 東京, Éire or café. Hello there, red and blue!"] * 20,
]
SIZE = 480


@cache
def vocabulary_files(sort):
    """Their names and bytes."""
    return _MAKERS[sort]()


def write_files(folder, files):
    """A value that is neither bytes nor text is written as JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        text = content if isinstance(content, bytes | str) else json.dumps(content)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def _word_pieces():
    core = tokenizers.Tokenizer(models.BPE())
    core.normalizer, core.pre_tokenizer = normalizers.NFC(), pre_tokenizers.BertPreTokenizer()
    core.train_from_iterator(LINES, trainers.BpeTrainer(vocab_size=SIZE // 2 - 5, show_progress=False))
    pieces = sorted(core.get_vocab())
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return {"vocab.txt": "\n".join([*special, *pieces, *(f"##{piece}" for piece in pieces)]) + "\n"}


def _byte_pairs(*special):
    core = tokenizers.Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=SIZE, special_tokens=list(special), initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(LINES, trainer)
    model = json.loads(core.to_str())["model"]
    merges = "".join(f"{left} {right}\n" for left, right in model["merges"])
    return {"vocab.json": model["vocab"], "merges.txt": f"#version: 0.2\n{merges}"}


def _sentence_pieces(name, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES),
        model_writer=model,
        vocab_size=SIZE,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return {name: model.getvalue()}


_AS_LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}
_MAKERS = {
    "bert": _word_pieces,
    "gpt2": lambda: _byte_pairs("<|endoftext|>"),
    "roberta": lambda: _byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"),
    "llama": lambda: _sentence_pieces("tokenizer.model", **_AS_LLAMA),
    "mistral": lambda: _sentence_pieces(
        "tokenizer.model", control_symbols=["[INST]"], user_defined_symbols=["[REF]"], **_AS_LLAMA
    ),
    "unigram": lambda: _sentence_pieces("tokenizer.model", user_defined_symbols=["[REF]"]),
    "xlm-roberta": lambda: _sentence_pieces("sentencepiece.bpe.model"),
}
