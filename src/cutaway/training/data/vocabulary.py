"""Tokenizers made from a corpus: one token for each character, or byte-pair encoding."""

from collections.abc import Iterable, Iterator
from typing import Any

import tokenizers
from tokenizers import AddedToken, decoders, models, pre_tokenizers, processors, trainers

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError

SAMPLE = 1 << 24  # characters that a BPE is trained on, at most
_PIECE = 1 << 12

_END = "<|endoftext|>"
_DECODER = {"bos_token": _END, "eos_token": _END}
# The padding token gets the id 1, which RoBERTa's position embeddings assume.
_ENCODER = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "pad", "sep", "mask", "unk")}
_ENCODER_DECODER = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>"}

# The chat template for a model that has none of its own. It needs no new token.
PLAIN_CHAT = (
    "{{ bos_token }}{% for message in messages %}"
    "{{ message.role + ':\\n' + message.content }}"
    "{{ (eos_token if message.role == 'assistant' else '') + '\\n' }}"
    "{% endfor %}{{ 'assistant:\\n' if add_generation_prompt else '' }}"
)


def _special_tokens(causal: bool, seq2seq: bool) -> dict[str, str]:
    return _ENCODER_DECODER if seq2seq else _DECODER if causal else _ENCODER


def characters(texts: Iterable[str], causal: bool, seq2seq: bool = False) -> Tokenizer:
    """A character that the corpus lacks becomes the unknown token."""
    seen: set[str] = set()
    for text in texts:
        seen.update(text)
    special = _special_tokens(causal, seq2seq) | ({"unk_token": "<|unknown|>"} if causal else {})
    vocab = {token: index for index, token in enumerate(dict.fromkeys([*special.values(), *sorted(seen)]))}
    core = tokenizers.Tokenizer(models.BPE(vocab, [], unk_token=special["unk_token"]))
    core.decoder = decoders.Fuse()
    core.add_special_tokens(list(special.values()))
    return _with_settings(core, special, seq2seq)


def byte_pairs(
    texts: Iterable[str], length: int, size: int, causal: bool, seq2seq: bool = False
) -> Tokenizer:
    """At most `size` tokens, learnt from an even sample of texts that have `length` characters in all."""
    special = _special_tokens(causal, seq2seq)
    # A word's token begins with its space, so the mask stands for that space too.
    added = [
        AddedToken(token, special=True, lstrip=token == "[MASK]") for token in dict.fromkeys(special.values())
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if size < len(alphabet) + len(added):
        raise CutawayError(
            f"A BPE needs a vocab of at least {len(alphabet) + len(added)}, for the bytes and the special "
            f'tokens, not {size}. Raise it, or pass `tokenizer="char"`.'
        )
    core = tokenizers.Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=2, special_tokens=added, initial_alphabet=alphabet, show_progress=False
    )
    core.train_from_iterator(_sample(texts, SAMPLE / max(length, 1)), trainer)
    return _with_settings(core, special, seq2seq)


def _sample(texts: Iterable[str], share: float) -> Iterator[str]:
    """Pieces from all along the texts, which add up to that share of them."""
    shortfall = 0.0  # how many more characters the sample should have by now
    for text in texts:
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            shortfall += share * len(piece)
            if shortfall > 0:
                shortfall -= len(piece)
                yield piece


def _with_settings(core: tokenizers.Tokenizer, special: dict[str, Any], seq2seq: bool) -> Tokenizer:
    settings = dict(special)
    if "cls_token" in special:
        settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        first, last = ((token, core.get_vocab()[token]) for token in ("[CLS]", "[SEP]"))
        core.post_processor = processors.BertProcessing(last, first)
    elif seq2seq:  # sources and targets end with the end token, as in T5 and Marian
        end = special["eos_token"]
        core.post_processor = processors.TemplateProcessing(
            f"$A {end}", f"$A {end} $B {end}", [(end, core.get_vocab()[end])]
        )
    return Tokenizer(core, settings)
