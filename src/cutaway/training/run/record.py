"""run.json: all that decides a run's result, so that it can be resumed, checked and compared."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cutaway.architecture import serialization
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.fields import check_field, check_fields
from cutaway.errors import CutawayError, check_count, listing, quoted
from cutaway.io.files import read_json, replacing
from cutaway.training.data.columns import Columns
from cutaway.training.data.splitting import Method
from cutaway.training.settings import UNITS, Plan, Reading, given_options, picked

FORMAT_VERSION = 2


def check_readable(path: Path) -> None:
    if not os.path.exists(path):
        raise CutawayError(f"Cannot read {path}: No such file.")
    if not path.is_file():
        fix = "Name the files in it" if path.is_dir() else "It is read more than once, so save it first"
        raise CutawayError(f"{path} is not a file. {fix}.")


@dataclass(frozen=True)
class DataFile:
    """A file that a run reads. Its hash shows whether it has changed."""

    name: str
    sha256: str
    holds_targets: bool = False  # those of the file that is listed before it

    @classmethod
    def of(cls, path: Path, holds_targets: bool = False) -> "DataFile":
        check_readable(path)
        try:
            with path.open("rb") as file:
                return cls(path.name, hashlib.file_digest(file, "sha256").hexdigest(), holds_targets)
        except OSError as error:
            raise CutawayError(f"Cannot read {path}: {error.strerror or error}.") from None


def file_names(files: Sequence[DataFile]) -> str:
    """Lists files for a reader, with an arrow from a file of sources to that of its targets."""
    names: list[str] = []
    for file in files:
        names.append(f"{names.pop()} → {file.name}" if file.holds_targets and names else file.name)
    return listing(names)


@dataclass(frozen=True)
class Record:
    """The contents of run.json."""

    named: Architecture  # as the user named it
    model: Architecture  # as it is trained
    plan: Plan
    reading: Reading
    files: tuple[DataFile, ...]
    validation: tuple[DataFile, ...]
    # The sizes of the two parts of the corpus: in tokens for text, and otherwise in examples.
    trained_on: int
    held_out: int
    split: Method  # how the held-out part was chosen
    columns: Columns
    model_files: tuple[str, ...] | None = None  # what the run has written for its model; format 1 has no list

    def save(self, path: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "name": self.named.name,
            "settings": self.settings,
            "files": list(map(asdict, self.files)),
            "validation": list(map(asdict, self.validation)),
            "trained_on": self.trained_on,
            "held_out": self.held_out,
            "split": self.split,
            "columns": asdict(self.columns),
            "model_files": self.model_files,
            "named": serialization.to_json(self.named),
            "model": serialization.to_json(self.model),
        }
        with replacing(path) as draft:
            draft.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Record":
        stored = read_json(path)
        if "format_version" not in stored:
            raise CutawayError(f"{path} was not written by Cutaway, so {path.parent} is not a training run.")
        if stored["format_version"] != 1:
            serialization.check_version(stored, FORMAT_VERSION, str(path))
        try:
            stored = _from_format_1(stored) if stored["format_version"] == 1 else stored
            named, model = (
                serialization.from_json(stored[key], str(stored["name"])) for key in ("named", "model")
            )
            files, validation = (
                tuple(DataFile(**one) for one in stored[key]) for key in ("files", "validation")
            )
            settings = given_options(stored["settings"])
            plan, reading = picked(Plan, settings), picked(Reading, settings)
            columns = Columns(**{use: tuple(map(str, names)) for use, names in stored["columns"].items()})
            sizes, written = (stored["trained_on"], stored["held_out"]), _file_names(stored["model_files"])
            record = cls(
                named, model, plan, reading, files, validation, *sizes, stored["split"], columns, written
            )
            check_field("split", record.split, Method)
            for file in (*files, *validation):
                check_fields(file)
            for key in ("trained_on", "held_out"):
                check_count(key, stored[key])
        except CutawayError as error:
            raise CutawayError(f"{path} is damaged: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise CutawayError(f"{path} is damaged: {error!r}.") from None
        return record

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.plan, **self.reading}

    def difference(
        self,
        named: Architecture,
        given: Mapping[str, Any],
        files: Sequence[DataFile],
        validation: Sequence[DataFile],
    ) -> str | None:
        """How a command differs from the one that began the run, if it does. Files may have moved."""
        if named != self.named:
            return f"it trains {self.named.name}, which is not the same as {named.name}"
        for name, value in self.settings.items():
            if given.get(name, value) != value:
                return f"its `{name}` is {'not set' if value is None else value}, not {given[name]}"
        for kind, old, new in (("training", self.files, files), ("validation", self.validation, validation)):
            if [one.holds_targets for one in old] != [one.holds_targets for one in new]:
                return f"its {kind} files were {file_names(old) or 'none'}"
            for before, now in zip(old, new, strict=True):
                if before.sha256 != now.sha256:
                    return f"the data has changed: {now.name} is not the {before.name} that it began with"
        return None


def _from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Format 1 always held out the tail of the data, and always cut long rows and conversations."""
    settings = stored["settings"] | {"truncate": UNITS[stored["settings"]["objective"]] != "tokens"}
    return stored | {"settings": settings, "split": "tail", "columns": {}, "model_files": None}


def _file_names(names: Any) -> tuple[str, ...] | None:
    """These files may be deleted, so none may lie outside the run's folder."""
    if names is None:
        return None
    for name in names:
        if (
            not isinstance(name, str)
            or not name.isprintable()
            or Path(name).anchor
            or ".." in Path(name).parts
        ):
            raise CutawayError(f"model_files has {quoted(name)}, which is not a file in its folder.")
    return tuple(names)
