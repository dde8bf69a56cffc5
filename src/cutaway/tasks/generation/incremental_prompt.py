"""The prompt of a conversation that grows, made so that a late turn takes no longer than an early one."""

from collections.abc import Sequence
from copy import deepcopy

from cutaway.checkpoints.tokenizers.chat_template import LONG, ChatTemplate, Message
from cutaway.checkpoints.tokenizers.template_locality import REACH
from cutaway.errors import CutawayError
from cutaway.tasks.generation.prefixes import shared_length

_KEPT_MESSAGES = 6 * REACH  # at each end, when the middle is left out; even, so that roles still alternate
_OVERLAP_CHARACTERS, _OVERLAP_TOKENS = 512, 32


class IncrementalPrompt:
    """Remembers the latest prompt, and renders and tokenises only the end of the next one.

    Both steps work alike. The old and the new ending are each processed without what comes before them, and
    the way in which the two results differ is applied to the old whole. If they differ too early for that
    to be safe, the whole is done again.
    """

    def __init__(self, template: ChatTemplate) -> None:
        self._template = template
        self._messages: list[Message] = []
        self._text = ""
        self._ids: list[int] = []

    def encode(self, messages: list[Message], context: int, truncate: bool) -> list[int]:
        """The same as `ChatTemplate.encode_prompt`."""
        known = len(self._messages) if messages[: len(self._messages)] == self._messages else 0
        text = (known and self._rendered_from_end(messages)) or self._template.render(messages)
        ids = self._tokenised_from_end(text)
        if ids is None:
            ids = self._template.tokenize_prompt(text, context, truncate)
            if truncate and len(ids) == context:  # they may be only the last ones
                self._messages, self._text, self._ids = [], "", []
                return ids
        self._messages[known:], self._text, self._ids = deepcopy(messages[known:]), text, ids
        return ids[-context if truncate else 0 :]

    def _rendered_from_end(self, messages: Sequence[Message]) -> str | None:
        cut = (len(self._messages) - _KEPT_MESSAGES) // 2 * 2
        if not self._template.is_local or cut < 2 * _KEPT_MESSAGES:
            return None
        opening = list(messages[:_KEPT_MESSAGES])
        try:
            beginning, before, after = (
                self._template.render([*opening, *ending])
                for ending in ([], self._messages[cut:], messages[cut:])
            )
        except CutawayError:  # perhaps only because the middle is missing
            return None
        shared = shared_length(before, after)
        if shared < len(beginning) or not self._text.endswith(before[shared:]):
            return None
        return self._text[: len(self._text) - len(before) + shared] + after[shared:]

    def _tokenised_from_end(self, text: str) -> list[int] | None:
        changed = _OVERLAP_CHARACTERS  # at most this much of the old text's end is not in the new one
        while not text.startswith(self._text[:-changed]):
            changed *= 2
        start = len(self._text) - changed - _OVERLAP_CHARACTERS
        if start <= 0 or max(len(text), len(self._text)) - start > LONG:
            return None
        before, after = (self._template.tokenize(one[start:]) for one in (self._text, text))
        shared = shared_length(before, after)
        # The first few tokens may be out of step with the whole, since the text was cut at any character.
        checked = before[shared - _OVERLAP_TOKENS :]
        if shared < _OVERLAP_TOKENS or self._ids[-len(checked) :] != checked:
            return None
        return self._ids[: len(self._ids) - len(before) + shared] + after[shared:]
