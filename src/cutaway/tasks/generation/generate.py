"""Generating text: one sequence's progress, from its prompt to its end."""

from dataclasses import dataclass
from typing import Literal

from cutaway.backends.protocol import Cache, Floats, Span
from cutaway.backends.step import check_ids
from cutaway.checkpoints.tokenizers.long_text import last_ids
from cutaway.checkpoints.tokenizers.special_tokens import with_special_tokens
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import TooLongError
from cutaway.io.settings import checked
from cutaway.tasks.edits import prepare
from cutaway.tasks.generation.log_probs import TokenLogProbs, token_log_probs
from cutaway.tasks.generation.options import NEW_TOKENS, Options
from cutaway.tasks.generation.prefixes import Owner
from cutaway.tasks.generation.sampling import Sampler
from cutaway.tasks.generation.streaming import TextStream
from cutaway.tasks.runner import Input, Runner

FinishReason = Literal["stop", "length"]

_CALLER = Owner(identity=None)  # the owner of every generation for which none is named


@dataclass(frozen=True)
class Completion:
    """What `generate` or a chat produced.

    Attributes:
        text: The new text, without the prompt, and without the stop string or end token that ended it.
        token_ids: Every token that was chosen, including those of a stop string and an end token.
        finish_reason: "stop" if an end token or a stop string ended it, or "length" if `max_tokens` did.
    """

    text: str
    token_ids: list[int]
    finish_reason: FinishReason


class Generation:
    """One sequence that is being generated. `Scheduler.prepare` makes it, and the Scheduler runs it.

    Another thread may read its results meanwhile: the lists of results only grow, and `finish_reason` is
    set after the last of them.

    Attributes:
        token_ids: The tokens that have been chosen so far.
        pieces: For each of those, the text that became final with it. It is empty while the text is only
            part of a character, or may be the start of a stop string.
        log_probs: A TokenLogProbs for each of them, if `top_logprobs` was given.
        prompt_log_probs: With `score_prompt`, one for each token of the prompt but the first.
        finish_reason: None until it ends, and then "stop" or "length", as in a Completion.
        failure: The error that ended it, or None. The rest of the batch goes on.
        window: The ids that the model sees: the prompt's, and then the new ones.
        prompt_length: How many tokens the prompt has.
        max_tokens: The most new tokens that it may get.
        reused_tokens: How many tokens of the prompt came from another generation's KV cache.
    """

    def __init__(
        self,
        runner: Runner,
        prompt: Input,
        options: Options,
        default_tokens: int = NEW_TOKENS,
        *,
        sample: int = 0,
        top_logprobs: int | None = None,
        score_prompt: bool = False,
        owner: Owner = _CALLER,
    ) -> None:
        """Check the prompt and the options.

        `default_tokens` stands in for a missing `max_tokens`. Each `sample` of one seed has its own random
        stream. With `top_logprobs`, each new token's log-probability is kept, with those of that many of
        the likeliest tokens. `score_prompt` keeps the same for the prompt's tokens.
        """
        runner.require_causal("generate")
        options = checked(Options, options)
        self.owner = owner
        self.context = runner.architecture.context
        if isinstance(prompt, str) and options["truncate"]:  # so it may be of any length
            check_text(prompt)
            ending = last_ids(runner.tokenizer, prompt, self.context)
            prompt = with_special_tokens(runner.tokenizer, ending).ids
        elif isinstance(prompt, str):
            runner.refuse_huge(
                prompt, advice="Shorten it, or pass `truncate=True` to drop the oldest tokens."
            )
        ids = list(runner.span(prompt).ids) or [runner.start_token()]
        self.max_tokens = _max_tokens(runner, len(ids), options, default_tokens)
        self.window = ids[-self.context :]
        self.prompt_length = len(self.window)
        self.edits = prepare(runner.architecture, options["edits"], self.prompt_length, options["truncate"])
        self.cache: Cache | None = None  # it holds the beginning of the window
        self.reused_tokens = 0
        self.token_ids: list[int] = []
        self.pieces: list[str] = []
        self.log_probs: list[TokenLogProbs] = []
        self.prompt_log_probs: list[TokenLogProbs] = []
        self.scores_prompt = score_prompt
        self.finish_reason: FinishReason | None = None if self.max_tokens or score_prompt else "length"
        self.failure: Exception | None = None
        check_ids(
            list(options["logit_bias"] or ()), runner.architecture.vocab, "logit_bias token", runner.name
        )
        self._sampler = Sampler(options, self.window, runner.unused_ids, sample)
        self._top_logprobs = top_logprobs
        self._end_tokens = frozenset() if options["ignore_eos"] else runner.end_tokens
        stops = list(options["stop"] or ())
        decode = runner.tokenizer.decode if stops or runner.checkpoint.tokenizer else lambda ids: ""
        self._text = TextStream(decode, self.window, stops)

    @property
    def done(self) -> bool:
        """Whether it has finished or failed."""
        return bool(self.finish_reason or self.failure)

    @property
    def reached_end_token(self) -> bool:
        return bool(self.token_ids) and self.token_ids[-1] in self._end_tokens

    @property
    def uncached(self) -> int:
        """How many tokens of its window have yet to run."""
        return len(self.window) - (self.cache.length if self.cache else 0)

    @property
    def max_length(self) -> int:
        """The most tokens that its cache will hold."""
        return min(self.context, self.prompt_length + self.max_tokens)

    @property
    def shareable(self) -> list[int]:
        """The tokens whose keys and values another sequence could reuse: none, if edits changed them."""
        return [] if self.edits else self.window

    def next_span(self, most: int) -> Span:
        """The tokens that are not in its cache yet, or the first `most` of them."""
        start = self.cache.length if self.cache else 0
        ids = self.window[start : start + most]
        last = [len(ids) - 1] if start + len(ids) == len(self.window) else []
        every = self.scores_prompt and not self.token_ids
        return Span(ids, cache=self.cache, rows=range(len(ids)) if every else last, edits=self.edits)

    def accept(self, logits: Floats) -> None:
        """Take the logits of the rows that its latest span asked for."""
        end = self.cache.length if self.cache else 0
        for following, row in enumerate(logits, end - len(logits) + 1):
            if following < len(self.window):
                self.prompt_log_probs.append(
                    token_log_probs(row, self.window[following], self._top_logprobs or 0)
                )
            elif self.max_tokens:
                self._extend(row)
            else:
                self.finish_reason = "length"

    def _extend(self, logits: Floats) -> None:
        # The log-probabilities are the model's own, from before any penalty or temperature.
        token = self._sampler.choose(logits if self._top_logprobs is None else logits.copy())
        if self._top_logprobs is not None:
            self.log_probs.append(token_log_probs(logits, token, self._top_logprobs))
        self.token_ids.append(token)
        self.window.append(token)
        ended = self.reached_end_token
        piece = "" if ended else self._text.push(token)
        last = ended or self._text.stopped or len(self.token_ids) == self.max_tokens
        self.pieces.append(piece + self._text.flush() if last else piece)
        if last:
            self.finish_reason = "stop" if ended or self._text.stopped else "length"
        elif len(self.window) > self.context and self.cache:
            # Every token that is kept gets a new position, so its keys must be made again.
            self.window = self.window[-max(1, self.context // 2) :]
            self.cache.truncate(0)

    def completion(self) -> Completion:
        """Its result, once it is done. If it failed, this raises its `failure`."""
        if self.failure:
            raise self.failure
        return Completion("".join(self.pieces), self.token_ids, self.finish_reason or "length")


def _max_tokens(runner: Runner, prompt: int, options: Options, default: int) -> int:
    """How many tokens to generate at most. Raises if the prompt and that many would not fit."""
    wanted, context = options["max_tokens"], runner.architecture.context
    if options["truncate"]:
        return default if wanted is None else wanted
    holds, otherwise = f"{runner.name} holds {context:,}", "or pass `truncate=True` to drop the oldest tokens"
    if prompt > context or (prompt == context and wanted != 0):
        full = ", which leaves no room for more" if prompt == context else ""
        raise TooLongError(
            f"The prompt has {prompt:,} tokens, but {holds}{full}.", f"Shorten it, {otherwise}."
        )
    if wanted is not None and prompt + wanted > context:
        raise TooLongError(
            f"The prompt has {prompt:,} tokens and {wanted:,} more are asked for, but {holds}.",
            f"Ask for at most {context - prompt:,}, {otherwise}.",
        )
    return min(default, context - prompt) if wanted is None else wanted
