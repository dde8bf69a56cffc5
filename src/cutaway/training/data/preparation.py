"""From a command to a Record: chooses the objective and tokenizer, writes the corpus, and holds part out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cutaway.architecture.description import Architecture
from cutaway.checkpoints.checkpoint import Checkpoint, tokenizer_of
from cutaway.checkpoints.source import Source, resolve
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError, listing, warn
from cutaway.training import defaults
from cutaway.training.data import vocabulary
from cutaway.training.data.conversations import has_conversations
from cutaway.training.data.corpus import Corpus, append_documents
from cutaway.training.data.documents import has_labels
from cutaway.training.data.examples import SPLITS, Split
from cutaway.training.data.labels import find_labels
from cutaway.training.data.tokenizing import Encoder, plain_text, rows
from cutaway.training.model.initialization import adapted, check_objective, open_base, with_tokenizer
from cutaway.training.run.record import DataFile, Record
from cutaway.training.settings import UNITS, Objective, Reading, picked

MOST_HELD_OUT_TOKENS, MOST_HELD_OUT_ROWS = 500_000, 10_000
_MOST_UNKNOWN = 0.002


@dataclass(frozen=True)
class Request:
    """A command, with only the options that it gives."""

    source: Source
    files: Sequence[Path]
    validation: Sequence[Path]
    given: Mapping[str, Any]

    def fingerprints(self) -> tuple[tuple[DataFile, ...], tuple[DataFile, ...]]:
        return tuple(map(DataFile.of, self.files)), tuple(map(DataFile.of, self.validation))


def prepare(request: Request, folder: Path) -> Record:
    """Writes the tokenizer and the token files into an empty folder."""
    source, given, reading = request.source, dict(request.given), picked(Reading, request.given)
    fingerprints, every = request.fingerprints(), [*request.files, *request.validation]
    from_scratch = given["from_scratch"] = given.get("from_scratch", False) or source.location is None
    objective = given.setdefault("objective", _objective(source.architecture, request.files[0], reading))
    check_objective(source.architecture, objective)
    if objective != "classify" and (reading.label_column or reading.pair_column):
        raise CutawayError(f"Labels and pairs go with --objective classify, not with {objective}.")
    tokens = given["tokens"] = defaults.window(
        source.architecture, objective, from_scratch, given.get("tokens")
    )
    base = open_base(source, from_scratch)
    labels = _labels(base.architecture, source, every, reading) if objective == "classify" else []
    name = given.setdefault("tokenizer", None if base.tokenizer else "bpe")
    tokenizer = _tokenizer(name, base, request, objective, reading)
    model = with_tokenizer(base, adapted(base, source, objective, tokenizer, labels), tokenizer)
    if objective == "chat" and not tokenizer.settings.get("chat_template"):
        if not tokenizer.special("eos_token"):
            raise CutawayError("The tokenizer has no end token, so a reply could not end. Choose another.")
        tokenizer.settings["chat_template"] = vocabulary.PLAIN_CHAT
    tokenizer.save(folder)
    trained_on, held_out = write_corpus(request, model, objective, reading, tokens, folder)
    corpus = Corpus(folder, model.architecture.vocab)
    if objective == "classify":
        _check_labels(corpus, trained_on, labels)
    examples = len(SPLITS[objective](corpus, 0, trained_on, tokens, tokenizer))
    plan = defaults.complete(given, model.architecture, examples)
    return Record(source.architecture, model.architecture, plan, reading, *fingerprints, trained_on, held_out)


def splits(record: Record, tokenizer: Tokenizer, folder: Path) -> tuple[Split, Split]:
    """The part to train on, and the part that is held out."""
    corpus, kind = Corpus(folder, record.model.vocab), SPLITS[record.plan.objective]
    cut, end = record.trained_on, record.trained_on + record.held_out
    tokens = record.plan.tokens
    return kind(corpus, 0, cut, tokens, tokenizer), kind(corpus, cut, end, tokens, tokenizer)


def _objective(model: Architecture, file: Path, reading: Reading) -> Objective:
    labelled = reading.label_column or (
        not model.causal and has_labels(file, reading.column, reading.encoding)
    )
    if model.head == "classify" or labelled:
        return "classify"
    if not model.causal:
        return "masked"
    return "chat" if has_conversations(file, reading.column, reading.encoding) else "causal"


def _labels(model: Architecture, source: Source, files: Sequence[Path], reading: Reading) -> list[str]:
    named = "classifier.labels" in source.changed
    known = model.labels if named or (model.head == "classify" and "head" not in source.changed) else ()
    found = find_labels((label for row, label in rows(files, reading) if row.text), known)
    if (named or not model.recipe) and found != list(known):
        raise CutawayError(
            f"The labels of {model.name} are {listing(known, 8)}, but the rows have {listing(found, 8)}. "
            "Use the same names, or their numbers from 0."
        )
    return found


def _tokenizer(
    name: str | None, base: Checkpoint, request: Request, objective: Objective, reading: Reading
) -> Tokenizer:
    model = base.architecture
    if name is None and base.tokenizer:
        return base.tokenizer
    if name == "char":
        texts = plain_text([*request.files, *request.validation], objective, reading)
        return vocabulary.characters(texts, model.causal)
    if name == "bpe":
        length = sum(map(len, plain_text(request.files, objective, reading)))
        size = defaults.vocabulary_size(length)
        if "vocab" in request.source.changed or not model.recipe:
            size = model.vocab
        return vocabulary.byte_pairs(
            plain_text(request.files, objective, reading), length, size, model.causal
        )
    try:
        return tokenizer_of(resolve(str(name)))
    except CutawayError as error:
        raise CutawayError(f"--tokenizer takes char, bpe or a model. {error}") from None


def write_corpus(
    request: Request, model: Checkpoint, objective: Objective, reading: Reading, tokens: int, folder: Path
) -> tuple[int, int]:
    """How much there is to train on, and how much is held out."""
    assert model.tokenizer
    encoder, unit = Encoder(model, model.tokenizer, objective, reading, tokens), UNITS[objective]
    totals = [0]
    for path in (*request.files, *request.validation):
        unknown = append_documents(folder, encoder.documents(path), model.architecture.vocab, encoder.unknown)
        if unknown > _MOST_UNKNOWN:
            warn(f"The tokenizer does not know {unknown:.1%} of the tokens of {path}. Try --tokenizer bpe.")
        corpus = Corpus(folder, model.architecture.vocab)
        totals.append(len(corpus.tokens if unit == "tokens" else corpus.ends))
        if totals[-1] == totals[-2]:
            wanted = "text" if unit == "tokens" else f"usable {unit}"
            lack = f"has no {wanted}" if path.stat().st_size else "is empty"
            raise CutawayError(f"{path} {lack}, so there is nothing in it to train on or to validate with.")
    size = totals[len(request.files)]
    most = MOST_HELD_OUT_TOKENS if unit == "tokens" else MOST_HELD_OUT_ROWS
    least_held, least = (2, tokens + 1) if unit == "tokens" else (1, 1)
    if request.validation:
        trained_on, held_out = size, totals[-1] - size
    else:
        held_out = max(least_held, min(size // 10, most))
        trained_on = size - held_out
        least += max(least_held, (least - 1) // 9)  # so that it is left once a tenth is held out
    if size < least:
        windows = f" to fill a window of {tokens:,}" if unit == "tokens" else ""
        raise CutawayError(
            f"{listing(map(str, request.files))} has too little to train on: {size:,} {unit}, where "
            f"{least:,} are needed{windows}{'' if request.validation else ' and hold a part out'}. "
            f"Add more{', or lower --tokens' if unit == 'tokens' else ''}."
        )
    return trained_on, held_out


def _check_labels(corpus: Corpus, trained_on: int, labels: list[str]) -> None:
    seen, held = (np.unique(part) for part in (corpus.labels[:trained_on], corpus.labels[trained_on:]))
    advice = "If the rows are sorted by label, shuffle them or pass --validation."
    if unseen := [labels[label] for label in np.setdiff1d(held, seen)]:
        warn(f"Only held-out rows have the label {listing(unseen)}, so it cannot be learnt. {advice}")
    elif len(held) == 1 and len(corpus.labels) - trained_on >= 10:
        warn(f"Every held-out row has the label {labels[held[0]]}, so accuracy will say little. {advice}")
