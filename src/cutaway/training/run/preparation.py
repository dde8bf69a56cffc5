"""Prepares a run: chooses its objective, labels and tokenizer, and writes and splits its corpus."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from cutaway.checkpoints.checkpoint import Checkpoint, tokenizer_of
from cutaway.checkpoints.source import resolve
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.errors import CutawayError, listing, warn
from cutaway.io.row import quoted_names
from cutaway.training import defaults
from cutaway.training.data import splitting, vocabulary
from cutaway.training.data.columns import Columns, choose_columns
from cutaway.training.data.conversations import has_conversations
from cutaway.training.data.corpus import CORPUS, Corpus, Document, append_documents, move_to_end
from cutaway.training.data.examples import Split, chunk_pooling, make_split
from cutaway.training.data.labels import Expected, find_labels
from cutaway.training.data.metadata import is_message_metadata
from cutaway.training.data.pairs import check_parallel
from cutaway.training.data.tables import has_labels, labelled_rows
from cutaway.training.data.tokenizing import Encoder, plain_text
from cutaway.training.metrics import logged
from cutaway.training.model.adaptation import adapted, check_objective, open_base, with_tokenizer
from cutaway.training.run.record import Record
from cutaway.training.run.request import Request
from cutaway.training.settings import UNITS, Objective, Reading, picked

_MOST_UNKNOWN = 0.002  # the share of unknown tokens above which the user is warned


def prepare(request: Request, folder: Path) -> Record:
    """Writes the tokenizer and the corpus into an empty folder, and decides every setting."""
    source, given, reading = request.source, dict(request.given), picked(Reading, request.given)
    fingerprints, told = request.fingerprints(), "objective" in given or "column" in given
    from_scratch = given["from_scratch"] = given.get("from_scratch", False) or source.location is None
    objective = given["objective"] = given.get("objective") or _objective(request, reading)
    check_objective(source.architecture, objective)
    _check_files(request, objective, reading)
    truncate = given.setdefault("truncate", "tokens" in given and UNITS[objective] != "tokens")
    tokens = given["tokens"] = defaults.window(
        source.architecture, objective, from_scratch, given.get("tokens")
    )
    columns = choose_columns(
        [path for path, target in request.all_data if not target], objective, reading, told
    )
    labels = _labels(request, reading) if objective == "classify" else []

    base = open_base(source, from_scratch)
    name = given.setdefault("tokenizer", None if base.tokenizer else "bpe")
    tokenizer = _tokenizer(name, base, request, objective, reading)
    model = with_tokenizer(base, adapted(base, source, objective, tokenizer, labels), tokenizer)
    if objective == "chat" and not tokenizer.settings.get("chat_template"):
        if not tokenizer.special("eos_token"):
            raise CutawayError("The tokenizer has no end token, so a reply could not end. Choose another.")
        tokenizer.settings["chat_template"] = vocabulary.PLAIN_CHAT
    tokenizer.save(folder)

    encoder, vocab = Encoder(model, objective, reading, tokens, truncate), model.architecture.vocab
    documents = _write_corpus(request, encoder, objective, vocab, folder)
    if not told:
        _check_messages(encoder)
    columns |= Columns(unread=tuple(f"a message's {key}" for key in sorted(encoder.unused_keys)))
    method, trained_on, held_out = _hold_out(
        request, documents, objective, tokens, given.get("seed", 0), vocab, folder
    )
    corpus = Corpus(folder / CORPUS, vocab)
    if len(labels) > 1:
        _check_held_out_labels(corpus, trained_on, labels)
    examples = len(make_split(objective, corpus, 0, trained_on, tokens, tokenizer))
    plan = defaults.complete(given, model.architecture, examples)
    return Record(
        source.architecture,
        model.architecture,
        plan,
        reading,
        *fingerprints,
        trained_on,
        held_out,
        method,
        columns,
    )


def splits(record: Record, tokenizer: Tokenizer, folder: Path) -> tuple[Split, Split]:
    """The part of the run's corpus to train on, and the part that is held out."""
    plan, corpus = record.plan, Corpus(folder / CORPUS, record.model.vocab)
    cut, end = record.trained_on, record.trained_on + record.held_out
    pooling = chunk_pooling(record.model, record.reading)
    training, held_out = (
        make_split(plan["objective"], corpus, start, stop, plan["tokens"], tokenizer, pooling)
        for start, stop in ((0, cut), (cut, end))
    )
    return training, held_out


def rebuild_corpus(request: Request, record: Record, model: Checkpoint, folder: Path, metrics: Path) -> None:
    """Writes a run's corpus again. A later release may read the files differently, which is refused."""
    assert model.tokenizer
    plan, vocab = record.plan, record.model.vocab
    encoder = Encoder(model, plan["objective"], record.reading, plan["tokens"], plan["truncate"])
    documents = _write_corpus(request, encoder, plan["objective"], vocab, folder)
    if record.split != "tail":
        _hold_out(request, documents, plan["objective"], plan["tokens"], plan["seed"], vocab, folder)
    if _size(documents, plan["objective"]) == record.trained_on + record.held_out:
        training, _ = splits(record, model.tokenizer, folder)
        lines = (line for line in logged(metrics) if "tokens" in line and "targets" in line)
        first_epoch = (line for line in lines if (line["step"] - 1) * plan["batch_size"] < len(training))
        if all(_step_size(training, line["step"], record) == line["tokens"] for line in first_epoch):
            return
    raise CutawayError(
        f"The run's {CORPUS} folder is gone, and this release of Cutaway reads the files differently from "
        "the one that made it. Restore the folder, or train the run's model into a new one."
    )


def _step_size(training: Split, step: int, record: Record) -> int:
    numbers = range((step - 1) * record.plan["batch_size"], step * record.plan["batch_size"])
    return sum(training.drawn(number, record.plan["seed"]).size for number in numbers)


def _objective(request: Request, reading: Reading) -> Objective:
    model, file = request.source.architecture, request.files[0]
    labelled = model.head == "classify" or reading["label_column"]
    if request.targets or (model.has_encoder and not labelled):
        return "seq2seq"
    if labelled or reading["pair_column"]:
        return "classify"
    if model.causal:
        return "chat" if has_conversations(file, reading) else "causal"
    return "classify" if has_labels(file, reading) else "masked"


def _check_files(request: Request, objective: Objective, reading: Reading) -> None:
    """Refuses files and columns that the objective has no use for."""
    if objective != "seq2seq":
        if request.targets or request.validation_targets:
            raise CutawayError(f'A file of targets goes with `objective="seq2seq"`, not with {objective}.')
        if objective != "classify" and (reading["label_column"] or reading["pair_column"]):
            raise CutawayError(
                f'`label_column` and `pair_column` go with `objective="classify"`, not with {objective}.'
            )
        return
    if reading["label_column"]:
        raise CutawayError(
            '`label_column` goes with `objective="classify"`. Name the column of targets with `pair_column`.'
        )
    if (reading["column"] or reading["pair_column"]) and all(target for _, target in request.all_data):
        raise CutawayError(
            "With `target`, whole lines are read, so `column` and `pair_column` would have no effect. "
            "Pass either the columns of a table or a file of targets."
        )
    for argument, data in (("target", request.training_data), ("validation_target", request.validation_data)):
        for path, target in data:
            check_parallel(path, target, reading, argument)


def _labels(request: Request, reading: Reading) -> list[str]:
    model, changed = request.source.architecture, request.source.changed
    named = "classifier.labels" in changed
    own = model.labels if named or (model.head == "classify" and "head" not in changed) else ()
    single = model.recipe is not None and model.recipe.classifier.problem == "single-label"
    expected = Expected(
        tuple(own), named, as_written=single and "classifier.problem" in changed and not named
    )
    cells = (cell for path, _ in request.all_data for row, cell in labelled_rows(path, reading) if row.text)
    found = find_labels(cells, expected)
    if (named or not model.recipe) and found != list(own):
        raise CutawayError(
            f"The labels of {model.name} are {listing(own, 8)}, but the rows have {listing(found, 8)}. "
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
        texts = plain_text(request.all_data, objective, reading)
        return vocabulary.characters(texts, model.causal, model.has_encoder)
    if name == "bpe":
        length = sum(map(len, plain_text(request.training_data, objective, reading)))
        size = defaults.vocabulary_size(length)
        if "vocab" in request.source.changed or not model.recipe:
            size = model.vocab
        texts = plain_text(request.training_data, objective, reading)
        return vocabulary.byte_pairs(texts, length, size, model.causal, model.has_encoder)
    try:
        return tokenizer_of(resolve(str(name)))
    except CutawayError as error:
        raise CutawayError(f"`tokenizer` takes char, bpe or a model. {error}") from None


def _write_corpus(
    request: Request, encoder: Encoder, objective: Objective, vocab: int, folder: Path
) -> splitting.Documents:
    """Writes the documents of all files in their order, with those of the validation files last."""
    fingerprints, counts = array("Q"), []

    def noting(documents: Iterable[Document]) -> Iterator[Document]:
        for document in documents:
            fingerprints.append(document.fingerprint)
            yield document

    (folder / CORPUS).mkdir()
    for path, target in request.all_data:
        before, documents = len(fingerprints), noting(encoder.documents(path, target))
        unknown = append_documents(folder / CORPUS, documents, vocab, encoder.unknown)
        if unknown > _MOST_UNKNOWN:
            warn(f'The tokenizer does not know {unknown:.1%} of the tokens of {path}. Try `tokenizer="bpe"`.')
        counts.append(len(fingerprints) - before)
        if not counts[-1]:
            wanted = "text" if UNITS[objective] == "tokens" else f"usable {UNITS[objective]}"
            lack = f"has no {wanted}" if path.stat().st_size else "is empty"
            raise CutawayError(f"{path} {lack}, so there is nothing in it to train on or to validate with.")
    corpus = Corpus(folder / CORPUS, vocab)
    labels = np.array(corpus.labels) if objective == "classify" else np.zeros(len(fingerprints), np.int32)
    files = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return splitting.Documents(np.diff(corpus.ends, prepend=0), np.array(fingerprints), labels, files)


def _size(documents: splitting.Documents, objective: Objective) -> int:
    """In the objective's unit."""
    return int(documents.lengths.sum()) if UNITS[objective] == "tokens" else len(documents.lengths)


def _hold_out(
    request: Request,
    documents: splitting.Documents,
    objective: Objective,
    tokens: int,
    seed: int,
    vocab: int,
    folder: Path,
) -> tuple[splitting.Method, int, int]:
    """Moves the held-out part to the end of the corpus. Returns how it was chosen, and both parts' sizes."""
    unit, total = UNITS[objective], _size(documents, objective)
    size = _size(documents[documents.files < len(request.files)], objective)
    least_held, least = (2, tokens + 1) if unit == "tokens" else (1, 1)
    if not request.validation:
        least += max(least_held, (least - 1) // 9)  # so that this much is left once a tenth is held out
    if size < least:
        windows = f" to fill a window of {tokens:,}" if unit == "tokens" else ""
        raise CutawayError(
            f"{listing(map(str, request.files))} has too little to train on: {size:,} {unit}, where "
            f"{least:,} are needed{windows}{'' if request.validation else ' and hold a part out'}. "
            f"Add more{', or lower `tokens`' if unit == 'tokens' else ''}."
        )
    if request.validation:
        return "tail", size, total - size
    if unit == "tokens":
        chosen = splitting.hold_out_text(documents, tokens, seed)
        held_out = int(chosen.tokens.sum())
    else:
        chosen = splitting.hold_out_rows(documents, seed)
        held_out = int(np.count_nonzero(chosen.tokens))
    if not held_out:
        raise CutawayError(
            "Each label has only one row, so none can be held out. Add rows, or pass `validation`."
        )
    if chosen.method != "tail":
        move_to_end(folder / CORPUS, vocab, chosen.tokens)
    return chosen.method, total - held_out, held_out


def _check_messages(encoder: Encoder) -> None:
    """Refuses messages with keys or roles that would have less effect than the user may expect."""
    if keys := sorted(key for key in encoder.unused_keys if not is_message_metadata(key)):
        raise CutawayError(
            f"Some messages have {quoted_names(keys)}, which the chat template ignores. Pass "
            '`objective="chat"` to go ahead all the same.'
        )
    if roles := sorted(encoder.roles - {"system", "user", "assistant", "tool"}):
        raise CutawayError(
            f"Some messages have the role {quoted_names(roles)}, and so would not be learnt. Give replies "
            'the role "assistant", or pass `objective="chat"` to go ahead all the same.'
        )


def _check_held_out_labels(corpus: Corpus, trained_on: int, labels: list[str]) -> None:
    """Validation files that the user made may not have the labels of the others."""
    seen, held = (np.unique(part) for part in (corpus.labels[:trained_on], corpus.labels[trained_on:]))
    if unseen := [labels[label] for label in np.setdiff1d(held, seen)]:
        warn(f"Only held-out rows have the label {listing(unseen)}, so it cannot be learnt.")
    elif len(held) == 1 and len(corpus.labels) - trained_on >= 10:
        warn(f"Every held-out row has the label {labels[held[0]]}, so accuracy will say little.")
