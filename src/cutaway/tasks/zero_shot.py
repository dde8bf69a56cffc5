"""Zero-shot classification: an entailment model judges, for each label, whether a text entails it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError, check_choice, listing, quoted
from cutaway.tasks.chunks import ChunkValues, Fitted, Fitter, KeptWhole
from cutaway.tasks.classify import Classified, classified, mean_logits
from cutaway.tasks.options import TooLong
from cutaway.tasks.runner import Runner

_TEMPLATE = "This example is {}."
_HYPOTHESIS = KeptWhole(1, "template with a label in it", "text", "Shorten the label or the template.")


def zero_shot(
    runner: Runner,
    texts: Sequence[str],
    pairs: Sequence[str | None],
    labels: Iterable[str] | None,
    template: str | None,
    problem: str | None,
    too_long: TooLong,
) -> list[Classified]:
    names = _checked_labels(labels)
    entailment, contradiction = _outputs(runner)
    settings = runner.classifier
    hypotheses = [settings.prepared(one, is_pair=True) for one in _hypotheses(template, names)]
    if any(pair is not None for pair in pairs):
        raise CutawayError("With `labels`, each label is the second text of a pair. Leave out `pair`.")
    check_choice("With `labels`, `problem`", problem or "single-label", ("single-label", "multi-label"))
    # A softmax over one label would always give 1.
    independent = problem == "multi-label" or len(names) == 1
    fitter = Fitter(runner.checkpoint, settings.limit, too_long, whole=_HYPOTHESIS)

    def fit(text: str) -> Fitted:
        premise, prompt_length = settings.prepared(text), len(settings.prepared(""))
        each = [fitter.fit(premise, one, independent, prompt_length) for one in hypotheses]
        chunks = (replace(chunk, group=index) for index, one in enumerate(each) for chunk in one.chunks)
        return Fitted(max(one.token_count for one in each), any(one.truncated for one in each), chunks)

    def logit(chunks: ChunkValues) -> float:
        if independent:
            return max(float(logits[entailment]) - float(logits[contradiction]) for _, logits in chunks)
        return float(mean_logits(chunks)[entailment])

    results = []
    for fitted, chunks in fitter.run(runner, map(fit, texts), "head"):
        logits = np.array([logit(own) for _, own in groupby(chunks, key=lambda one: one[0].group)])
        results.append(classified(fitted, names, logits, "multi-label" if independent else "single-label"))
    return results


def _checked_labels(labels: Iterable[str] | None) -> list[str]:
    if labels is None:
        raise CutawayError("A `template` is for zero-shot labels. Give `labels` too, or leave it out.")
    if isinstance(labels, str | bytes) or not isinstance(labels, Iterable):
        raise CutawayError(f'`labels` must be a list such as ["sport", "politics"], not {quoted(labels)}.')
    if not (names := list(labels)):
        raise CutawayError("`labels` has 0 labels. Give at least one.")
    for number, name in enumerate(names, 1):
        check_text(name)
        if not name.strip():
            raise CutawayError(f"Label {number:,} of the {len(names):,} in `labels` is empty. Remove it.")
    name, count = Counter(map(str.strip, names)).most_common(1)[0]
    if count > 1:
        raise CutawayError(f"The label {quoted(name)} is in `labels` {count:,} times. Give it once.")
    return list(map(str, names))


def _hypotheses(template: str | None, labels: list[str]) -> list[str]:
    """Only {} has a meaning in a template. Any other brace is text."""
    template = _TEMPLATE if template is None else template
    check_text(template)
    if "{}" not in template:
        raise CutawayError(
            f"The `template` {quoted(template)} has no {{}}. "
            f"Put one where the label goes, as in {_TEMPLATE!r}"
        )
    return [template.replace("{}", label) for label in labels]


def _outputs(runner: Runner) -> tuple[int, int]:
    """The indexes of the model's outputs for entailment and for contradiction."""
    runner.require_head("classify with `labels`", "classify")
    own = runner.architecture.labels

    def named(start: str) -> int | None:
        return next((index for index, name in enumerate(own) if name.casefold().startswith(start)), None)

    entailment, contradiction = named("entail"), named("contradict")
    if entailment is None or len(own) < 2:
        raise CutawayError(
            f"`labels` needs a model with an output for entailment and one against it, but {runner.name} has "
            f"{len(own):,}: {listing(map(quoted, own), 5)}. Use an entailment model, such as "
            "facebook/bart-large-mnli. If this is one, name its outputs in id2label in its config.json."
        )
    if contradiction is None:  # as with "entailment" and "not_entailment"
        contradiction = 0 if entailment else len(own) - 1
    return entailment, contradiction
