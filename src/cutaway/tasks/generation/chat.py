"""A conversation, whose KV cache carries over from turn to turn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Unpack

from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate, Message
from cutaway.errors import CutawayError
from cutaway.tasks.generation.generate import Completion, Generation
from cutaway.tasks.generation.incremental_prompt import IncrementalPrompt
from cutaway.tasks.generation.options import REPLY_TOKENS, Options
from cutaway.tasks.generation.prefixes import shared_length
from cutaway.tasks.generation.scheduler import stream
from cutaway.tasks.runner import Runner
from cutaway.tasks.tokenizer import refuse_dropped_messages


class Chat:
    """A conversation with a model. `Model.chat` makes one.

    Attributes:
        messages: The conversation so far, as dictionaries with a "role" and "content". You may edit it
            between turns. With `truncate=True`, the oldest turns are removed from it some time after the
            model can no longer see them.
        reused_tokens: How many tokens of the latest turn's prompt were already in the KV cache.
    """

    def __init__(self, runner: Runner, messages: Sequence[Message], options: Options) -> None:
        runner.require_chat()
        Generation(runner, [0], options)  # checks the options before the first turn
        self.messages = list(messages)
        self.reused_tokens = 0
        self._runner = runner
        self._template = ChatTemplate(runner.tokenizer, runner.name)
        self._prompt = IncrementalPrompt(self._template)
        # How many messages there were when none could be forgotten. With a template that numbers its turns
        # none ever can, so the tries are spaced out.
        self._kept_all_at = 0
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
        context, truncate = self._runner.architecture.context, bool(options.get("truncate"))
        # Under `truncate`, more is asked for than the model sees, to learn when there is enough to forget.
        prompt = self._prompt.encode([*self.messages, said], 2 * context if truncate else context, truncate)
        if self._latest is None:  # later turns add only a user's message and its reply
            refuse_dropped_messages(self._template, [*self.messages, said], self._runner.name)
        generation = Generation(self._runner, prompt, options, REPLY_TOKENS)
        if truncate and len(prompt) == 2 * context:
            self._forget_oldest_turns(said, prompt[-context:])
        return generation

    def _forget_oldest_turns(self, said: Message, visible: list[int]) -> None:
        """Drops a quarter of the messages, if the model would still see the same tokens without them."""
        count = len(self.messages)
        if self._kept_all_at <= count < self._kept_all_at * 5 // 4:
            return
        opening = int(count > 0 and self.messages[0]["role"] == "system")
        kept = self.messages[:opening] + self.messages[opening + 2 * (1 + count // 8) :]
        self._kept_all_at = count
        with suppress(CutawayError):  # the template may refuse what is left
            if self._template.encode_prompt([*kept, said], len(visible), truncate=True) == visible:
                self.messages[:], self._kept_all_at = kept, 0

    def _reply(self, text: str, generation: Generation) -> Iterator[str]:
        latest = self._latest
        is_alike = latest and latest.switches_passed == generation.switches_passed
        cached = latest.shareable[: self._cache.length] if latest and is_alike else []
        # The prompt's last token must run, to give the first logits.
        shared = shared_length(cached, generation.shareable[:-1])
        self.reused_tokens = shared if self._cache.can_rewind(shared) else 0
        self._cache.truncate(self.reused_tokens)
        generation.cache, self._latest = self._cache, generation
        reply = {"role": "assistant", "content": ""}
        self.messages += [{"role": "user", "content": text}, reply]
        for piece in stream(self._runner, generation):
            reply["content"] += piece
            yield piece
            if self._latest is not generation:  # a later turn has taken the cache
                return
