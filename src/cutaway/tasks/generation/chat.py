"""A conversation, whose KV cache carries over from turn to turn."""

from collections.abc import Iterator, Sequence
from typing import Unpack

from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate, Message
from cutaway.tasks.generation.generate import Completion, Generation, Options
from cutaway.tasks.generation.prefixes import shared_length
from cutaway.tasks.generation.scheduler import stream
from cutaway.tasks.runner import Runner

REPLY_TOKENS = 1024  # unless max_tokens is given


class Chat:
    """Made by `Model.chat`. `messages` may be edited between turns.

    With `truncate`, the oldest turns leave `messages` some time after they have left the context.
    """

    def __init__(self, runner: Runner, messages: Sequence[Message], options: Options) -> None:
        runner.require_causal("chat")
        Generation(runner, [0], options)  # checks the options before the first turn
        self.messages = list(messages)
        self.reused_tokens = 0  # of the latest turn's prompt, which were already in the cache
        self._runner = runner
        self._template = ChatTemplate(runner.tokenizer, runner.name)
        self._options = options
        self._cache = runner.backend.new_cache(min(runner.architecture.context, 1024))
        self._latest: Generation | None = None

    def send(self, text: str, **options: Unpack[Options]) -> Completion:
        """Add the user's message, and return the reply, which is added too."""
        generation = self._turn(text, options)
        for _ in self._reply(text, generation):
            pass
        return generation.completion()

    def stream(self, text: str, **options: Unpack[Options]) -> Iterator[str]:
        """As `send`, piece by piece. A reply that is broken off is kept as far as it went."""
        return self._reply(text, self._turn(text, options))

    def _turn(self, text: str, options: Options) -> Generation:
        said, options = {"role": "user", "content": text}, self._options | options
        prompt = self._template.encode([*self.messages, said])
        generation = Generation(self._runner, prompt, options, REPLY_TOKENS)
        if options.get("truncate"):
            self._forget(said, prompt)
        return generation

    def _forget(self, said: Message, prompt: list[int]) -> None:
        """Drops turns that the model can no longer see, or each turn would take longer than the last."""
        context = self._runner.architecture.context
        opening = int(bool(self.messages) and self.messages[0]["role"] == "system")
        if len(prompt) > 2 * context:
            kept = self.messages[:opening] + self.messages[opening + 2 * (1 + len(self.messages) // 8) :]
            if self._template.encode([*kept, said])[-context:] == prompt[-context:]:
                self.messages[:] = kept

    def _reply(self, text: str, generation: Generation) -> Iterator[str]:
        cached = self._latest.shareable[: self._cache.length] if self._latest else []
        # The prompt's last token must run, to give the first logits.
        self.reused_tokens = shared_length(cached, generation.shareable[:-1])
        self._cache.truncate(self.reused_tokens)
        generation.cache, self._latest = self._cache, generation
        reply = {"role": "assistant", "content": ""}
        self.messages += [{"role": "user", "content": text}, reply]
        for piece in stream(self._runner, generation):
            reply["content"] += piece
            yield piece
            if self._latest is not generation:  # a later turn has taken the cache
                return
