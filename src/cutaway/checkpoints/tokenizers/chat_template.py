"""Turns a conversation into tokens, by the checkpoint's chat template.

A control token that someone types in a message stays plain text, so a message cannot forge a turn.
"""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jinja2
from tokenizers import Regex, normalizers

from cutaway.checkpoints.tokenizers.long_text import first_ids, last_ids, stream_ids
from cutaway.checkpoints.tokenizers.settings import with_flags
from cutaway.checkpoints.tokenizers.template_budget import OverBudgetError
from cutaway.checkpoints.tokenizers.template_locality import is_local
from cutaway.checkpoints.tokenizers.template_sandbox import compile_template, parse_template, render_template
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer, check_text
from cutaway.errors import CutawayError, TooLongError, listing, quoted
from cutaway.io.limits import MAX_HAND_WRITTEN

Message = Mapping[str, Any]

# It goes inside each typed control token. Unicode reserves these code points for a program's own use.
_MARK = "\ufdd0\ufdef"
_ESCAPED_MARK = json.dumps(_MARK).strip('"')  # as it looks once a template has printed a dictionary
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
LONG = 65_536  # characters; the tokens of a longer prompt are counted only as far as needed


class ChatTemplate:
    """The template of the model called `name`. Threads can share it."""

    def __init__(self, tokenizer: Tokenizer, name: str) -> None:
        self._source = _source(tokenizer, name)
        try:
            self._template = compile_template(self._source)
        except (jinja2.TemplateError, SyntaxError, RecursionError, MemoryError, ValueError) as error:
            raise CutawayError(f"The chat template of {name} is not valid: {error}.") from None
        self._tokenizer, self._name = tokenizer, name
        listed = tokenizer.settings.get("chat_control_tokens")
        self._controls = [
            token
            for token in tokenizer.core.get_added_tokens_decoder().values()
            if token.special or (isinstance(listed, list) and token.content in listed)
        ]
        spellings = "|".join(re.escape(token.content) for token in self._controls) or "(?!)"
        self._control = re.compile(spellings)
        self._control_start = re.compile(f"(?={spellings}).", re.DOTALL)

    def encode(self, messages: Sequence[Message], prompt: bool = True) -> list[int]:
        """The conversation's tokens. With `prompt`, they run up to where the next reply begins."""
        return self.tokenize(self.render(messages, prompt))

    def encode_prompt(self, messages: Sequence[Message], context: int, truncate: bool = False) -> list[int]:
        """As `encode`, for a model that holds `context` tokens.

        With `truncate`, only the last `context` tokens are returned. Without it, a conversation that is far
        too long is refused after a look at its beginning. One that is a little too long is returned whole,
        so that the caller can say by how much.
        """
        return self.tokenize_prompt(self.render(messages), context, truncate)

    def uses_key(self, messages: Sequence[Message], key: str) -> bool:
        """Whether the prompt depends on that key of these messages, such as "name" or "tool_calls".

        Many templates write a reply's reasoning only while it is the latest reply. That counts as using it.
        """
        last = max((turn for turn, one in enumerate(messages) if one.get(key) is not None), default=-1)
        without = [{name: value for name, value in one.items() if name != key} for one in messages]
        return last >= 0 and (
            self._differ(messages, without) or self._differ(messages[: last + 1], without[: last + 1])
        )

    def uses_role(self, messages: Sequence[Message], role: str) -> bool:
        """Whether the prompt shows what these messages say under that role. Some templates skip a role."""
        changed = [
            {**one, "content": f"Not {one.get('content')}"} if one["role"] == role else one
            for one in messages
        ]
        return self._differ(messages, changed)

    def _differ(self, messages: Sequence[Message], changed: Sequence[Message]) -> bool:
        text = self.render(messages, prompt=False)
        try:
            return self.render(changed, prompt=False) != text
        except CutawayError:  # the template cannot do without what was changed
            return True

    def render(self, messages: Sequence[Message], prompt: bool = True) -> str:
        """The text that `tokenize` takes. It has a mark inside each control token that was typed."""
        try:
            given = [self._prepared(message) for message in messages]
        except RecursionError:
            raise CutawayError("A message is nested too deeply. Flatten it.") from None
        variables = {"messages": given, "add_generation_prompt": prompt, "tools": None, "documents": None}
        try:
            text = render_template(self._template, self._tokenizer.special_tokens | variables)
        except OverBudgetError as error:
            raise CutawayError(
                f"The chat template of {self._name} {error} for this conversation, which no real template "
                "does. Check the template, or use generate with a prompt of your own."
            ) from None
        except Exception as error:  # a template is a program, and can fail in any way
            reason = "it calls itself too deeply." if isinstance(error, RecursionError) else f"{error}"[:500]
            raise CutawayError(
                f"The chat template of {self._name} refuses this conversation: {reason}"
            ) from None
        return text.replace(_ESCAPED_MARK, _MARK)

    def tokenize(self, text: str) -> list[int]:
        """No special token is added, since the template writes all that are wanted."""
        return list(stream_ids(self._tokenizer_for(text), text))

    def tokenize_prompt(self, text: str, context: int, truncate: bool) -> list[int]:
        """The second half of `encode_prompt`."""
        if truncate:
            return last_ids(self._tokenizer_for(text), text, context)
        if len(text) <= LONG:
            return self.tokenize(text)
        ids = first_ids(self._tokenizer_for(text), text, 2 * context + 1)
        if len(ids) > 2 * context:
            raise TooLongError(
                f"The conversation has more than {2 * context:,} tokens, but {self._name} holds {context:,}.",
                "Shorten it, or pass `truncate=True` to drop the oldest tokens.",
            )
        return ids

    @cached_property
    def is_local(self) -> bool:
        """Whether what the template writes for a message never depends on distant ones."""
        return is_local(parse_template(self._source))

    def _prepared(self, message: Message) -> dict[str, Any]:
        """As in transformers, keys set to None are left out, and reasoning goes under both usual names."""
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise CutawayError(f"A message needs a role and content, but one is {quoted(message)}.")
        given = {key: self._marked(value) for key, value in message.items() if value is not None}
        if "content" not in given and "tool_calls" not in given:
            raise CutawayError(f"A message needs a role and content, but one is {quoted(message)}.")
        check_text(given.get("content", ""))
        for key in _REASONING_KEYS:
            if key in given:
                return {"thinking": given[key], **given, "reasoning_content": given[key]}
        return given

    def _marked(self, value: Any) -> Any:
        if isinstance(value, str):
            check_text(value)
            return self._control_start.sub(rf"\g<0>{_MARK}", value) if self._control.search(value) else value
        if isinstance(value, Mapping):
            return {self._marked(key): self._marked(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self._marked(inner) for inner in value]
        if value is None or isinstance(value, int | float):
            return value
        raise CutawayError(f"A message can hold only what JSON can, but one holds {quoted(value)}.")

    def _tokenizer_for(self, text: str) -> Tokenizer:
        return self._unmarking if _MARK in text else self._tokenizer

    @cached_property
    def _unmarking(self) -> Tokenizer:
        """A copy of the tokenizer that removes the marks, but only after it has found the control tokens."""
        core = self._tokenizer.copy_of_core()
        unmark = normalizers.Replace(Regex(_MARK), "")
        core.normalizer = normalizers.Sequence([unmark, core.normalizer]) if core.normalizer else unmark
        core.add_tokens([with_flags(token, normalized=False) for token in self._controls])
        return Tokenizer(core, self._tokenizer.settings)


def _source(tokenizer: Tokenizer, name: str) -> str:
    source = tokenizer.settings.get("chat_template")
    if isinstance(source, list):  # several templates, each with a name
        source = {one.get("name"): one.get("template") for one in source if isinstance(one, dict)}
    if isinstance(source, dict) and source:
        if "default" not in source:
            raise CutawayError(
                f"{name} has the chat templates {listing(map(str, source))}, but no default one. "
                "Save the one to use as chat_template.jinja."
            )
        source = source["default"]
    if not isinstance(source, str):
        raise CutawayError(f"{name} has no chat template. Use generate, or an instruction-tuned model.")
    if len(source) > MAX_HAND_WRITTEN:
        raise CutawayError(
            f"A chat template can have at most {MAX_HAND_WRITTEN:,} characters, "
            f"but that of {name} has {len(source):,}."
        )
    return source
