"""Checks and opens what `load` is given as its `draft`."""

from dataclasses import replace

from cutaway.architecture.architecture import Architecture
from cutaway.backends.draft import Draft
from cutaway.backends.memory import check_download
from cutaway.backends.native.backend import NativeBackend
from cutaway.backends.protocol import Backend
from cutaway.backends.settings import Settings
from cutaway.checkpoints.checkpoint import Checkpoint, open_checkpoint
from cutaway.checkpoints.source import ModelName, Source, resolve
from cutaway.errors import CutawayError


def check_draft(draft: ModelName, source: Source, settings: Settings) -> None:
    """Refuses a draft model that cannot serve, as far as that is known before any weights are downloaded."""
    if draft in ("auto", "none"):
        return
    if settings.backend != "native":
        raise CutawayError(
            "A `draft` needs the native engine, since PyTorch's results depend on how many tokens a step has."
        )
    model, smaller = source.architecture, resolve(draft).architecture
    for one in (model, smaller):
        if not _generates(one):
            raise CutawayError(
                f"A `draft` is for generation, but {one.name} does not generate. Leave it out."
            )
    if model.has_encoder != smaller.has_encoder:
        raise CutawayError(f"{smaller.name} cannot draft for {model.name}, since only one has an encoder.")


def open_draft(
    draft: ModelName, checkpoint: Checkpoint, backend: Backend, settings: Settings
) -> Draft | None:
    if draft == "none" or not isinstance(backend, NativeBackend) or not _generates(backend.architecture):
        return None
    if draft == "auto":
        return Draft(backend)
    # Its mistakes cost only time, so it is never run at more than eight bits.
    settings, source = (
        replace(settings, precision="int4" if settings.precision == "int4" else "int8"),
        resolve(draft),
    )
    check_download(source, settings)
    smaller = open_checkpoint(source)
    _check_same_tokens(checkpoint, smaller)
    return Draft(
        backend, NativeBackend(smaller.architecture, smaller.weights, settings.precision, settings.threads)
    )


def _generates(model: Architecture) -> bool:
    return model.head == "next-token" and model.causal


def _check_same_tokens(model: Checkpoint, smaller: Checkpoint) -> None:
    """Either may have further tokens of its own, such as those of a chat template."""
    if not (model.tokenizer and smaller.tokenizer):
        return
    ours, theirs = (
        one.core.get_vocab(with_added_tokens=False) for one in (model.tokenizer, smaller.tokenizer)
    )
    if (differing := len(ours.items() - theirs.items())) > len(ours) // 100:
        raise CutawayError(
            f"{smaller.architecture.name} cannot draft for {model.architecture.name}, since {differing:,} of "
            f"its {len(ours):,} tokens are not the same in both. Choose a model with the same tokenizer, or "
            '`draft="auto"`.'
        )
