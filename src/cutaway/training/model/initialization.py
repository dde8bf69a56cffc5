"""What a run starts from: the model changed to suit the task, and the stored weights that still fit it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from cutaway.architecture.description import Architecture
from cutaway.architecture.leaves import Lookup
from cutaway.architecture.lora import is_lora
from cutaway.architecture.recipe import Head
from cutaway.architecture.transformer import build
from cutaway.checkpoints.checkpoint import Checkpoint, open_checkpoint, own_tokenizer
from cutaway.checkpoints.config import family_of, read_config, write_config
from cutaway.checkpoints.folder import NoWeightsError
from cutaway.checkpoints.source import Source
from cutaway.checkpoints.tensors import Array, widen
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.checkpoints.weights import StoredWeights, fresh_weight
from cutaway.errors import CutawayError
from cutaway.training.model.local_attention import needs_neighbours, with_neighbours
from cutaway.training.settings import Objective

HEADS: dict[Objective, Head] = {
    "causal": "next-token",
    "chat": "next-token",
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
        raise CutawayError(f"{error} To train it from random weights, pass --from-scratch.") from None


def check_objective(model: Architecture, objective: Objective) -> None:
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
    problem = model.recipe.classifier.problem if model.recipe else None
    if objective == "classify" and problem in ("multi-label", "regression"):
        raise CutawayError(
            f"Training gives each text one label, but {model.name} is set to {problem}. "
            "Change it with classifier.problem=single-label."
        )


def adapted(
    base: Checkpoint, source: Source, objective: Objective, tokenizer: Tokenizer, labels: Sequence[str]
) -> Architecture:
    """With the head that the objective needs, and a row for each token."""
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
        # Its family's own kind of classifier, so that transformers can load the result.
        plain = build(model.recipe.changed({"lora_rank": 0, "head": "none"}))
        family = family_of(write_config(plain, family_of(base.config) if base.config else None))
        if family and "classify" in family.heads and "classifier.pooler" not in source.changed:
            changes |= family.heads["classify"].settings
    return build(model.recipe.changed(changes), model.name)


def same_tokens(one: Tokenizer, other: Tokenizer | None) -> bool:
    return other is not None and bool(one.core.get_vocab() == other.core.get_vocab())


def with_tokenizer(base: Checkpoint, model: Architecture, tokenizer: Tokenizer) -> Checkpoint:
    """The base's special tokens and side files come along only with its own vocabulary."""
    if same_tokens(tokenizer, base.tokenizer):
        return Checkpoint(model, {}, tokenizer, base.config, base.folder, base.snapshot)
    family = {key: value for key, value in base.config.items() if key == "model_type"}
    return Checkpoint(model, {}, tokenizer, family)


@dataclass
class InitialWeights:
    """Each parameter's first value is made when it is asked for, so that they are never all held twice."""

    model: Architecture
    seed: int
    _stored: StoredWeights | None = None
    _original: StoredWeights | None = None  # at the shapes that they were stored in
    # A table that changed its length keeps its first rows, and a head that was untied copies the embedding.
    carried: dict[str, str] = field(default_factory=dict)
    new: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, base: Checkpoint, model: Architecture, tokenizer: Tokenizer, seed: int) -> "InitialWeights":
        if not isinstance(base.weights, StoredWeights):
            return cls(model, seed, new=list(model.parameters))
        before = read_config(base.config, model.name)
        stored, original = (StoredWeights(one, base.weights.files) for one in (model, before))
        if original.faults:
            raise CutawayError(
                f"The weights of {model.name} do not fit its config: {next(iter(original.faults.values()))}."
            )
        stale = _stale(model, before, base.tokenizer is None or same_tokens(tokenizer, base.tokenizer))
        carried = {
            name: origin
            for name in stored.faults.keys() - stale
            if (origin := _table_for(name, model, before))
        }
        new = [
            name for name in model.parameters if name in stale or (name not in stored and name not in carried)
        ]
        return cls(model, seed, stored, original, dict(sorted(carried.items())), new)

    def weight(self, name: str) -> Array:
        if self._stored and name not in self.new and name not in self.carried:
            return self._stored[name]
        values = fresh_weight(name, self.model.parameters[name], self.seed)
        if self._original and name in self.carried:
            rows = widen(self._original[self.carried[name]][: len(values)])
            values[: len(rows)] = rows
        if self._stored is None and self.model.recipe and needs_neighbours(self.model.recipe):
            return with_neighbours(name, values, self.model.recipe)
        return values

    @property
    def frozen(self) -> list[str]:
        """Under LoRA, all that was stored and still fits, but for a classifier's head."""
        if not any(map(is_lora, self.model.parameters)):
            return []
        learning = {*self.new, *self.carried}
        head = "head." if self.model.head == "classify" else ()
        return [name for name in self.model.parameters if name not in learning and not name.startswith(head)]


def _stale(model: Architecture, before: Architecture, same_vocabulary: bool) -> set[str]:
    """The parameters whose stored values mean something else now, even if their shapes fit."""
    relabelled = model.head == "classify" and (before.head != "classify" or before.labels != model.labels)
    return {
        name
        for box in model.graph.boxes.values()
        for name in box.parameters()
        if (relabelled and box.shape[-1].name == "labels")
        or (
            not same_vocabulary
            and (box.shape[-1].name == "vocab" or getattr(box.leaf, "source", "") == "tokens")
        )
    }


def _table_for(name: str, model: Architecture, before: Architecture) -> str | None:
    """The stored table whose rows a parameter can take, if it has one row for each token or position."""
    box = model.graph.boxes[name.rpartition(".")[0]]
    if not isinstance(box.leaf, Lookup) and box.shape[-1].name != "vocab":
        return None
    candidates = [name] if isinstance(box.leaf, Lookup) else [name, "embed.tokens.weight"]
    shape = model.parameters[name].shape
    return next(
        (
            one
            for one in candidates
            if one in before.parameters and before.parameters[one].shape[1:] == shape[1:]
        ),
        None,
    )
