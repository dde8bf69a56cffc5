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


def _word_pieces(*special):
    core = tokenizers.Tokenizer(models.BPE())
    core.normalizer, core.pre_tokenizer = normalizers.NFC(), pre_tokenizers.BertPreTokenizer()
    core.train_from_iterator(LINES, trainers.BpeTrainer(vocab_size=SIZE // 2 - 5, show_progress=False))
    pieces = sorted(core.get_vocab())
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


def _sentence_pieces(name, lines=LINES, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=SIZE,
        hard_vocab_limit=False,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return {name: model.getvalue()}


def _marian():
    """The target's language is the source's, backwards. As in real ones, the vocabulary lacks some pieces."""
    backwards = [line[::-1] + " 日本語" for line in LINES]
    files = _sentence_pieces("source.spm") | _sentence_pieces("target.spm", backwards)
    splitters = [sentencepiece.SentencePieceProcessor(model_proto=model) for model in files.values()]
    pieces = sorted({one.id_to_piece(index) for one in splitters for index in range(3, len(one))})
    kept = [piece for index, piece in enumerate(pieces) if index % 20 or len(piece) < 3]
    tokens = ["</s>", "<unk>", ">>de<<", ">>fr<<", *kept, "<pad>"]
    return files | {"vocab.json": {token: index for index, token in enumerate(tokens)}}


def _gemma():
    """Its class reads only tokenizer.json. It puts no space before a text."""
    core = tokenizers.Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    core.normalizer = normalizers.Replace(" ", "▁")
    core.post_processor = tokenizers.processors.TemplateProcessing(
        "<bos> $A", "<bos> $A <bos>:1 $B:1", [("<bos>", 2)]
    )
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
    core.train_from_iterator(
        LINES, trainers.BpeTrainer(vocab_size=SIZE, special_tokens=special, show_progress=False)
    )
    return {"tokenizer.json": core.to_str()}


_AS_LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
}
_MAKERS = {
    "bert": lambda: _word_pieces("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    "mpnet": lambda: _word_pieces("<s>", "<pad>", "</s>", "[UNK]", "<mask>"),
    "t5": lambda: _sentence_pieces("spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1),
    "marian": _marian,
    "gpt2": lambda: _byte_pairs("<|endoftext|>"),
    "neox": lambda: _byte_pairs("<|endoftext|>", "<|padding|>"),
    "gemma": _gemma,
    "roberta": lambda: _byte_pairs("<s>", "<pad>", "</s>", "<unk>", "<mask>"),
    "llama": lambda: _sentence_pieces("tokenizer.model", **_AS_LLAMA),
    "mistral": lambda: _sentence_pieces(
        "tokenizer.model", control_symbols=["[INST]"], user_defined_symbols=["[REF]"], **_AS_LLAMA
    ),
    "unigram": lambda: _sentence_pieces("tokenizer.model", user_defined_symbols=["[REF]"]),
    "xlm-roberta": lambda: _sentence_pieces("sentencepiece.bpe.model"),
}
