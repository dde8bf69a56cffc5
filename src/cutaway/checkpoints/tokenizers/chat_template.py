"""A checkpoint's chat template, run in Jinja's sandbox. What people write stays plain text."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2
import tokenizers
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer, check_text
from cutaway.errors import CutawayError
from cutaway.io.limits import MAX_HAND_WRITTEN

Message = Mapping[str, str]

_MARK = "\ufdd0"  # one of the code points that Unicode keeps for a program's own use
_TRAINING_TAGS = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, name: str) -> None:
        source = tokenizer.settings.get("chat_template")
        if isinstance(source, list):
            source = next(
                (
                    one.get("template")
                    for one in source
                    if isinstance(one, dict) and one.get("name") == "default"
                ),
                None,
            )
        if not isinstance(source, str):
            raise CutawayError(f"{name} has no chat template. Use generate, or an instruction-tuned model.")
        if len(source) > MAX_HAND_WRITTEN:
            raise CutawayError(
                f"A chat template can have at most {MAX_HAND_WRITTEN:,} characters, "
                f"but that of {name} has {len(source):,}."
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        try:
            self._template = environment.from_string(
                _TRAINING_TAGS.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source)
            )
        except (jinja2.TemplateError, SyntaxError, RecursionError, ValueError) as error:
            raise CutawayError(f"The chat template of {name} is not valid: {error}.") from None
        self._tokenizer, self._name = tokenizer, name
        controls = sorted(
            filter(None, map(tokenizer.core.id_to_token, tokenizer.special_ids)), key=len, reverse=True
        )
        self._control = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})")

    def encode(self, messages: Sequence[Message], prompt: bool = True) -> list[int]:
        """The conversation's tokens; with `prompt`, up to where the assistant's next reply begins."""
        for message in messages:
            if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
                raise CutawayError(f"A message needs a role and content, but one is {message!r:.80}.")
            check_text(message["content"])
        if not any(self._control.search(message["content"]) for message in messages):
            # The template writes every special token that is wanted, the start token too.
            return list(self._tokenizer.encode(self._render(messages, prompt), special=False).ids)
        # A mark inside each control token that was typed keeps it apart from the template's own.
        marked = [{**message, "content": self._marked(message["content"])} for message in messages]
        ids: list[int] = []
        for index, part in enumerate(self._control.split(self._render(marked, prompt))):
            core = self._tokenizer.core if index % 2 else self._plain
            ids += core.encode(part.replace(_MARK, ""), add_special_tokens=False).ids
        return ids

    def _marked(self, text: str) -> str:
        return self._control.sub(lambda control: _MARK.join(control[0]), text)

    @cached_property
    def _plain(self) -> Any:
        """A second tokenizer, which spells control tokens out like any other text."""
        core = tokenizers.Tokenizer.from_str(self._tokenizer.core.to_str())
        core.encode_special_tokens = True
        return core

    def _render(self, messages: Sequence[Message], prompt: bool) -> str:
        roles = ("bos_token", "eos_token", "unk_token", "pad_token")
        named = {role: token for role in roles if (token := self._tokenizer.special(role))}
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=prompt, tools=None, documents=None, **named
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise CutawayError(
                f"The chat template of {self._name} refuses this conversation: {error}"
            ) from None


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
