"""Opens the named model, and gives it the head and vocabulary that the task needs."""

from collections.abc import Sequence
from dataclasses import replace

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.recipe import Head
from cutaway.architecture.transformer import build
from cutaway.checkpoints.checkpoint import Checkpoint, open_checkpoint, own_tokenizer
from cutaway.checkpoints.config import family_of, write_config
from cutaway.checkpoints.folder import NoWeightsError
from cutaway.checkpoints.source import Source
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError
from cutaway.training.settings import Objective

HEADS: dict[Objective, Head] = {
    "causal": "next-token",
    "chat": "next-token",
    "seq2seq": "next-token",
    "masked": "masked",
    "classify": "classify",
}


def open_base(source: Source, from_scratch: bool) -> Checkpoint:
    """The named model. From scratch it has no weights, and none are downloaded."""
    if from_scratch:
        return Checkpoint(source.architecture, {}, own_tokenizer(source))
    try:
        return open_checkpoint(source, complete=False)
    except NoWeightsError as error:
        raise CutawayError(f"{error} To train it from random weights, pass `from_scratch=True`.") from None


def check_objective(model: Architecture, objective: Objective) -> None:
    if objective == "seq2seq" and not model.has_encoder:
        raise CutawayError(
            f"{model.name} cannot learn the seq2seq objective, since it has 0 encoder layers to read the "
            "source. Choose another objective, or an encoder-decoder such as tiny-transformer or t5-small."
        )
    if model.has_encoder and objective not in ("seq2seq", "classify"):
        raise CutawayError(
            f"{model.name} cannot learn the {objective} objective, since it is an encoder-decoder. "
            'Pass `objective="seq2seq"` for sources and their targets, or `objective="classify"`.'
        )
    if objective != "classify" and model.causal != (objective != "masked"):
        fault = (
            "cannot see the text after a mask" if model.causal else "would see the tokens that it predicts"
        )
        raise CutawayError(
            f"{model.name} cannot learn the {objective} objective, since it {fault}. "
            f"Choose another objective, or change the model with causal={str(not model.causal).lower()}."
        )
    if not model.recipe and model.head != HEADS[objective]:
        raise CutawayError(
            f"The {objective} objective needs a {HEADS[objective]} head, but {model.name} has {model.head!r}."
        )
    problem = model.recipe.classifier.problem if model.recipe and objective == "classify" else None
    if problem == "regression" and len(model.labels) == 1:
        raise CutawayError(
            f"{model.name} is set to predict a number, which cannot be trained. To train its score on the "
            "labels 0 and 1, as for a reranker, change it with classifier.problem=multi-label. For a new "
            "head with a class for each label, use classifier.problem=single-label."
        )
    if problem in ("multi-label", "regression") and len(model.labels) > 1:
        raise CutawayError(
            f"Training gives each text one label, but {model.name} is set to {problem}. "
            "Change it with classifier.problem=single-label."
        )


def adapted(
    base: Checkpoint, source: Source, objective: Objective, tokenizer: Tokenizer, labels: Sequence[str]
) -> Architecture:
    """The base's architecture, with the head that the objective needs and an embedding for each token."""
    model, size = base.architecture, max(tokenizer.core.get_vocab().values()) + 1
    refitted = not same_tokens(tokenizer, base.tokenizer)
    if refitted and size > model.vocab and (not model.recipe or "vocab" in source.changed):
        raise CutawayError(
            f"The tokenizer has {size:,} tokens, but the vocab of {model.name} is {model.vocab:,}."
        )
    if not model.recipe:
        if labels and len(labels) != len(model.labels):
            raise CutawayError(
                f"The rows have {len(labels)} labels, but {model.name} has {len(model.labels)}."
            )
        return model
    changes: dict[str, object] = {"head": HEADS[objective]}
    if refitted and "vocab" not in source.changed:
        changes["vocab"] = size
    if objective == "classify":
        changes["classifier.labels"] = list(labels)
        if len(labels) > 1 and model.recipe.classifier.problem == "multi-label":  # a reranker gets classes
            changes["classifier.problem"] = "single-label"
        # The head takes the form that its family uses, so that transformers can load the result.
        plain = build(model.recipe.changed({"lora_rank": 0, "head": "none"}))
        family = family_of(write_config(plain, family_of(base.config) if base.config else None))
        if family and "classify" in family.heads and "classifier.pooler" not in source.changed:
            changes |= family.heads["classify"].settings
    return build(model.recipe.changed(changes), model.name)


def same_tokens(one: Tokenizer, other: Tokenizer | None) -> bool:
    return other is not None and bool(one.core.get_vocab() == other.core.get_vocab())


def with_tokenizer(base: Checkpoint, model: Architecture, tokenizer: Tokenizer) -> Checkpoint:
    """The model to train, without weights. The base's token ids and side files fit only its vocabulary."""
    if same_tokens(tokenizer, base.tokenizer):
        return replace(base, architecture=model, weights={}, tokenizer=tokenizer)
    family = {key: value for key, value in base.config.items() if key == "model_type"}
    return Checkpoint(model, {}, tokenizer, family)
