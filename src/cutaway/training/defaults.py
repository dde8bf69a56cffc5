"""The settings that are chosen for a run where the user gives none."""

import math
from collections.abc import Mapping
from typing import Any

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.shapes import sizes
from cutaway.errors import CutawayError
from cutaway.training.model.local_attention import can_have_neighbours
from cutaway.training.settings import Objective, Plan, picked

_FINE_TUNING_WINDOW = 256
_FEWEST_STEPS, _PLENTY_OF_STEPS = 30, 2000
_LONG_RUN = 900  # steps


def window(model: Architecture, objective: Objective, from_scratch: bool, wanted: int | None) -> int:
    """A new model trains on its whole context, since it learns nothing of positions that it never sees."""
    if wanted is None:
        whole = from_scratch or objective in ("classify", "chat", "seq2seq")
        return model.context if whole else min(model.context, _FINE_TUNING_WINDOW)
    if wanted > model.context:
        raise CutawayError(
            f"`tokens` is {wanted:,}, but {model.name} holds {model.context:,}. "
            f"Ask for fewer, or change the model with context={wanted}."
        )
    return wanted


def vocabulary_size(characters: int) -> int:
    """For a BPE: a power of two that grows with the corpus, so that each token is seen often."""
    return min(1 << 16, max(512, 1 << round(math.log2(2 * math.sqrt(max(characters, 1))))))


def complete(given: Mapping[str, Any], model: Architecture, examples: int) -> Plan:
    """Fills in the settings that `given` lacks, for data with this many examples in an epoch.

    The objective, from_scratch, tokenizer and tokens must already be there.
    """
    plan = dict(given)
    new, objective = plan["from_scratch"], plan["objective"]
    # A few labels give gradients of very low rank, and Muon magnifies the noise in all other directions.
    plan.setdefault("optimizer", "muon" if new and objective != "classify" else "adamw")
    plan.setdefault("weight_decay", 0.1 if new else 0.01)
    if objective == "seq2seq":
        plan.setdefault("label_smoothing", 0.1)
    plan.setdefault("batch_size", min(examples, _batch_size(model, objective, new, plan["tokens"])))
    plan.setdefault("steps", _steps(model, objective, new, examples, plan["batch_size"], plan["tokens"]))
    plan.setdefault("warmup", min(1000, plan["steps"] // (20 if new and model.causal else 10)))
    shortness = _shortness(plan, model)
    plan["init"] = _init(plan, model, shortness > 1)
    plan.setdefault("lr", float(f"{_rate(model, new, plan['optimizer']) * shortness**0.4:.2g}"))
    if plan["optimizer"] == "muon":
        plan.setdefault("momentum", round(1 - 0.05 * min(4, shortness), 2))
    elif "momentum" in plan:
        raise CutawayError(
            '`momentum` is Muon\'s, but this run uses adamw. Pass `optimizer="muon"`, or leave it out.'
        )
    if plan["warmup"] > plan["steps"]:
        raise CutawayError(f"A warm-up of {plan['warmup']:,} steps does not fit in {plan['steps']:,} steps.")
    return picked(Plan, plan)


def _init(plan: Mapping[str, Any], model: Architecture, short: bool) -> str:
    """In a long run, a causal model finds its neighbours by itself, and ends no worse."""
    possible = plan["from_scratch"] and can_have_neighbours(model.recipe)
    if plan.get("init") == "neighbours" and not possible:
        raise CutawayError(
            '`init="neighbours"` is for a language model that is trained from scratch, with learned '
            "positions, ordinary attention and no encoder. Leave it out."
        )
    suits = possible and (plan["objective"] == "masked" or short)
    return str(plan.get("init", "neighbours" if suits else "normal"))


def _shortness(plan: Mapping[str, Any], model: Architecture) -> float:
    """From 1 to 6. A short run under Muon must move faster, and forget its old gradients sooner.

    It is 1 for a post-norm model, which a higher rate can stall, and for objectives that it was not tuned on.
    """
    tuned = plan["from_scratch"] and plan["optimizer"] == "muon" and plan["objective"] == "causal"
    if not (tuned and model.recipe and model.recipe.norm_placement == "pre"):
        return 1
    return float(min(6, max(1, _LONG_RUN / plan["steps"])))


def _rate(model: Architecture, new: bool, optimizer: str) -> float:
    """Wider models take smaller steps."""
    narrowness = 128 / max(128, sizes(model.graph.boxes[model.hidden_path].shape, 1)[-1])
    if new:
        return float(6e-3 * narrowness**0.75 if optimizer == "muon" else 3e-3 * narrowness)
    return (3e-3 if model.recipe and model.recipe.lora_rank else 3e-4) * narrowness


def _batch_size(model: Architecture, objective: Objective, new: bool, tokens: int) -> int:
    if objective in ("classify", "chat"):
        return 32 if objective == "classify" else 8
    scale = max(1, math.sqrt(model.parameter_count / 1e6)) if new else 1
    if objective == "seq2seq":
        return 128 << round(math.log2(scale) / 2) if new else 16
    return max(1, (2048 << round(math.log2(scale))) // tokens)


def _steps(
    model: Architecture, objective: Objective, new: bool, examples: int, batch: int, tokens: int
) -> int:
    epoch = examples / batch
    if new and objective in ("causal", "masked"):
        # About twenty tokens for each parameter, unless that repeats the text until it is learnt by heart.
        # A masked model learns from 15% of the tokens, so it needs more of them.
        need = 4 if objective == "masked" else 1
        steps = need * min(20 * model.parameter_count / (batch * tokens), 5 * epoch)
    elif objective in ("causal", "masked"):
        steps = epoch
    else:
        steps = max(epoch, min((10 if new else 3) * epoch, _PLENTY_OF_STEPS))
    return max(_FEWEST_STEPS, math.ceil(steps))
