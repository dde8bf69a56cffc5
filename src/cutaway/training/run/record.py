"""run.json: all that decides a run's result, so that it can be resumed, checked and compared."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from cutaway.architecture import serial
from cutaway.architecture.description import Architecture
from cutaway.architecture.fields import check_fields
from cutaway.errors import CutawayError, check_count
from cutaway.io.files import read_json, replacing
from cutaway.training.settings import Plan, Reading, checked, flag, picked

FORMAT_VERSION = 1


def check_readable(path: Path) -> None:
    if not os.path.exists(path):
        raise CutawayError(f"Cannot read {path}: No such file.")
    if not path.is_file():
        fix = "Name the files in it" if path.is_dir() else "It is read more than once, so save it first"
        raise CutawayError(f"{path} is not a file. {fix}.")


@dataclass(frozen=True)
class DataFile:
    name: str
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "DataFile":
        check_readable(path)
        try:
            with path.open("rb") as file:
                return cls(path.name, hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise CutawayError(f"Cannot read {path}: {error.strerror or error}.") from None


@dataclass(frozen=True)
class Record:
    named: Architecture  # as the user named it
    model: Architecture  # as it is trained
    plan: Plan
    reading: Reading
    files: tuple[DataFile, ...]
    validation: tuple[DataFile, ...]
    # In tokens for windows of text, and otherwise in rows or conversations.
    trained_on: int
    held_out: int

    def save(self, path: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "name": self.named.name,
            "settings": self.settings,
            "files": list(map(asdict, self.files)),
            "validation": list(map(asdict, self.validation)),
            "trained_on": self.trained_on,
            "held_out": self.held_out,
            "named": serial.to_json(self.named),
            "model": serial.to_json(self.model),
        }
        with replacing(path) as draft:
            draft.write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Record":
        stored = read_json(path)
        serial.check_version(stored, FORMAT_VERSION, str(path))
        try:
            named, model = (serial.from_json(stored[key], str(stored["name"])) for key in ("named", "model"))
            files, validation = (
                tuple(DataFile(**one) for one in stored[key]) for key in ("files", "validation")
            )
            settings = {"tokenizer": None} | checked(stored["settings"])
            plan, reading = picked(Plan, settings), picked(Reading, settings)
            record = cls(
                named, model, plan, reading, files, validation, stored["trained_on"], stored["held_out"]
            )
            check_fields(record, skip=["named", "model", "plan", "reading", "trained_on", "held_out"])
            for key in ("trained_on", "held_out"):
                check_count(key, stored[key])
        except CutawayError as error:
            raise CutawayError(f"{path} is damaged: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise CutawayError(f"{path} is damaged: {error!r}.") from None
        return record

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.plan) | asdict(self.reading)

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
                return f"its {flag(name)} is {'not set' if value is None else value}, not {given[name]}"
        for kind, old, new in (("training", self.files, files), ("validation", self.validation, validation)):
            if len(old) != len(new):
                return f"its {kind} files were {', '.join(one.name for one in old) or 'none'}"
            for before, now in zip(old, new, strict=True):
                if before.sha256 != now.sha256:
                    return f"the data has changed: {now.name} is not the {before.name} that it began with"
        return None
