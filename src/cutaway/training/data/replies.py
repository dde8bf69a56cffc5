"""Puts a conversation through the chat template, and marks the tokens that the assistant would generate."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from cutaway.checkpoints.tokenizers.chat_template import ChatTemplate
from cutaway.errors import CutawayError
from cutaway.io.row import folded
from cutaway.tasks.generation.prefixes import shared_length
from cutaway.training.data.conversations import Conversation, Message

# Keys of a message that hold part of what was said. Others, such as a timestamp, are notes about it.
_PART_OF_THE_MESSAGE = ("reasoning content", "reasoning", "thinking", "thought", "name", "refusal")


class MarkedTokens(NamedTuple):
    ids: list[int]
    marks: list[int]  # 1 for each token that is a target
    turns: int  # how many of the messages it covers


def marked_replies(
    template: ChatTemplate, conversation: Conversation, end_tokens: Collection[int], most: int
) -> Iterator[MarkedTokens]:
    """The conversation's tokens, usually as one sequence. It is given up on once it has over `most` tokens.

    Some templates rewrite earlier turns, as those that drop past reasoning do. Each reply is then a sequence
    of its own, with the turns before it as the model will see them.
    """
    messages, done = conversation.messages, MarkedTokens([], [], 0)
    for turn in conversation.targets:
        prompt, whole = template.encode(messages[:turn]), template.encode(messages[: turn + 1], prompt=False)
        # A reply's first characters can join the prompt's last token, so the prompt's length will not do.
        start = shared_length(prompt, whole)
        ends = (at + 1 for at in range(start, len(whole)) if whole[at] in end_tokens)
        stop = max(ends, default=len(whole))
        marks = done.marks
        if whole[: len(done.ids)] != done.ids:
            yield done
            marks = []
        done = MarkedTokens(
            whole[:stop], marks + [int(at >= start) for at in range(len(marks), stop)], turn + 1
        )
        if start > most:
            break
    if done.ids:
        yield done


def unused_keys(template: ChatTemplate, messages: list[Message], model_name: str) -> list[str]:
    """The keys that the template ignores. It is an error for it to ignore any part of what was said."""
    for role in dict.fromkeys(message["role"] for message in messages):
        if not _shows_all(template, messages, role):
            raise CutawayError(
                f'the chat template of {model_name} leaves out a message with the role "{role}". Move its '
                "text into a user's or an assistant's message, or choose a model whose template has that "
                "role."
            )
    unused = []
    for key in dict.fromkeys(
        key for message in messages for key in message if key not in ("role", "content")
    ):
        if template.uses_key(messages, key):
            continue
        if folded(key) in _PART_OF_THE_MESSAGE:
            raise CutawayError(
                f'a message has "{key}", which the chat template of {model_name} leaves out. Write it into '
                'the "content", remove it, or choose a model whose template uses it.'
            )
        unused.append(key)
    return unused


def _shows_all(template: ChatTemplate, messages: list[Message], role: str) -> bool:
    """Some templates show a system message only if it comes first, so a later one is tried by itself."""
    turns = [turn for turn, message in enumerate(messages) if message["role"] == role]
    if role in ("user", "assistant") or len(turns) == 1:
        return template.uses_role(messages, role)
    text = template.render(messages, prompt=False)
    changed = ([*messages[:at], messages[at] | {"content": "(changed)"}, *messages[at + 1 :]] for at in turns)
    return all(template.render(one, prompt=False) != text for one in changed)
