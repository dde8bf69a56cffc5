"""Reads how an encoder-decoder's checkpoint says to decode, from its generation config."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cutaway.checkpoints.families.family import Config
from cutaway.errors import CutawayError, check_count, listing, quoted, warn

# transformers' names for the options of `generate`.
_OPTIONS = {
    "num_beams": "beams",
    "length_penalty": "length_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "repetition_penalty": "repetition_penalty",
}
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}  # with transformers' defaults
_DEFAULT_MAX_LENGTH = 20  # transformers' own, which older versions wrote into every config
# Settings that Cutaway does not follow, each with the value at which it does nothing.
_NOT_FOLLOWED: Config = {
    "num_beam_groups": 1,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "guidance_scale": 1,
    **dict.fromkeys(
        ("sequence_bias", "exponential_decay_length_penalty", "force_words_ids", "penalty_alpha")
    ),
}


@dataclass(frozen=True)
class Decoding:
    """A checkpoint's way to decode. The empty one, which a decoder-only model has, changes nothing.

    Attributes:
        options: Defaults for the options of `generate`, apart from `max_tokens`.
        max_tokens: The default for that.
        early_stopping: When a beam search ends, as in transformers.
        first_token: The token that is forced to come first.
        last_tokens: The tokens of which one is forced to come last, if `max_tokens` is reached.
        banned: Sequences of tokens that may not be completed.
        banned_first: Tokens that may not come first, or right after a forced first token.
        renormalize: Whether a beam's log-probabilities are normalised again after those rules.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    early_stopping: bool | Literal["never"] = False
    first_token: int | None = None
    last_tokens: tuple[int, ...] = ()
    banned: tuple[tuple[int, ...], ...] = ()
    banned_first: tuple[int, ...] = ()
    renormalize: bool = False


def read_decoding(stored: Config, vocab: int, name: str) -> Decoding:
    config = {key: value for key, value in stored.items() if value is not None}
    if ignored := [key for key, off in _NOT_FOLLOWED.items() if config.get(key, off) != off]:
        warn(f"The generation config of {name} sets {listing(ignored)}, which Cutaway does not follow.")

    def tokens(key: str, value: object) -> tuple[int, ...]:
        listed = tuple(value) if isinstance(value, list) else (value,)
        for token in listed:
            check_count(f"A token id in {key}", token, 0, vocab - 1)
        return listed

    def under(key: str) -> tuple[int, ...]:
        return tokens(key, config.get(key, []))

    options = {ours: config[theirs] for theirs, ours in _OPTIONS.items() if theirs in config}
    if config.get("do_sample"):
        options |= {key: config.get(key, default) for key, default in _SAMPLING.items()} | {"beams": 1}
    if least := _new_tokens(config, "min"):
        options["min_tokens"] = least
    if config.get("max_length") == _DEFAULT_MAX_LENGTH:
        del config["max_length"]
    if not isinstance(words := config.get("bad_words_ids", []), list):
        raise CutawayError(f"bad_words_ids must be a list of lists of token ids, not {quoted(words)}.")
    banned = [tokens("bad_words_ids", word) for word in words if word != []]
    ends = {(token,) for token in under("eos_token_id")} if banned else set()  # which may always come
    return Decoding(
        options,
        _new_tokens(config, "max"),
        "never" if config.get("early_stopping") == "never" else bool(config.get("early_stopping")),
        next(iter(under("forced_bos_token_id")), None),
        under("forced_eos_token_id"),
        (*(word for word in banned if word not in ends), *((token,) for token in under("suppress_tokens"))),
        under("begin_suppress_tokens"),
        bool(config.get("renormalize_logits")),
    )


def _new_tokens(config: Config, bound: Literal["min", "max"]) -> int | None:
    """transformers' `min_length` and `max_length` count the start token, and the keys for new tokens win."""
    for key, start in ((f"{bound}_new_tokens", 0), (f"{bound}_length", 1)):
        if key in config:
            check_count(key, config[key], 0)
            return max(0, int(config[key]) - start)
    return None
