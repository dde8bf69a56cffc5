"""A run in words, for the terminal and the model card."""

import re
from collections.abc import Iterable

from cutaway.architecture.graph import with_wildcards
from cutaway.errors import listing
from cutaway.io.units import spell_count
from cutaway.training.run.record import Record, file_names
from cutaway.training.settings import UNITS
from cutaway.views.text_layout import short_names

_OBJECTIVES = {
    "causal": "causal: predict each next token",
    "masked": "masked: predict 15% of the tokens, hidden afresh each time",
    "classify": "classify",
    "chat": "chat: predict the assistant's replies",
    "seq2seq": "seq2seq: predict each target from its source",
}


def summary(record: Record) -> dict[str, str]:
    plan, model, unit = record.plan, record.model, UNITS[record.plan["objective"]]
    name, *tokenizer = short_names([model.name, *map(str, filter(None, [plan["tokenizer"]]))])
    each = (
        f"{plan['batch_size']:,} × {plan['tokens']:,} tokens"
        if unit == "tokens"
        else f"{plan['batch_size']:,} {unit}"
    )
    epochs = (
        plan["steps"] * plan["batch_size"] * (plan["tokens"] if unit == "tokens" else 1) / record.trained_on
    )
    labels = f", as {listing(model.labels, 8)}" if plan["objective"] == "classify" else ""
    if plan["objective"] == "classify" and len(model.labels) == 1:
        labels = ": one score, which is high for the label 1 and low for 0"
    smoothing = f", with label smoothing of {plan['label_smoothing']:g}" if plan["label_smoothing"] else ""
    warmup = f" after a {plan['warmup']:,}-step warm-up" if plan["warmup"] else " with no warm-up"
    return {
        "Model": f"{name}, {spell_count(model.parameter_count)} parameters, "
        + ("from scratch" if plan["from_scratch"] else "from its stored weights"),
        "Objective": _OBJECTIVES[plan["objective"]] + labels + smoothing,
        "Tokenizer": f"{''.join(tokenizer) or 'its own'}, with a vocab of {model.vocab:,}",
        "Data": f"{record.trained_on:,} {unit} of {file_names(record.files)}",
        **({"Columns": str(record.columns)} if str(record.columns) else {}),
        "Held out": _held_out(record),
        "Steps": f"{plan['steps']:,} of {each}, or {spell_count(epochs)} epochs",
        "Optimizer": f"{'Muon and AdamW' if plan['optimizer'] == 'muon' else 'AdamW'}, weight decay "
        f"{plan['weight_decay']:g}, seed {plan['seed']}",
        "Schedule": f"lr {plan['lr']:g}{warmup}, then falling to 0",
    }


def _held_out(record: Record) -> str:
    amount = f"{record.held_out:,} {UNITS[record.plan['objective']]}"
    if record.validation:
        return f"{amount} of {file_names(record.validation)}"
    drawn = f"{amount}, drawn at random{' from each label' if record.plan['objective'] == 'classify' else ''}"
    return {
        "tail": f"the last {amount}",
        "ends": f"{amount}, from the end of each text",
        "random": drawn,
        "repeats": f"{drawn}; so few differ that copies of them are trained on, which flatters the result",
    }[record.split]


def folded_names(names: Iterable[str]) -> str:
    """Lists the boxes that these parameters belong to, with * for the number of a block."""
    boxes = (with_wildcards(name.rpartition(".")[0]) for name in names)
    return listing(dict.fromkeys(re.sub(r"(?<=_lora)\.\w+$", "", box) for box in boxes), 12)


def spell_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.{int(seconds < 9.5 * size)}f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "1 second"
