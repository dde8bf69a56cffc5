"""What every result that can be looked at shares: it prints, shows itself in a notebook, and saves."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cutaway.backends.protocol import Floats
from cutaway.io.saving import File, Forms, destination, open_output, save_as
from cutaway.views.diagrams.formats.converting import to_pdf, to_png
from cutaway.views.heatmaps.grid import Grid
from cutaway.views.heatmaps.text import to_text


class Shown:
    def _grid(self) -> Grid:
        raise NotImplementedError

    def _arrays(self) -> Mapping[str, Any]:
        """Its fields, where each entry of a dict is one array."""
        arrays: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                arrays |= {f"{name}/{key}": item for key, item in value.items()}
            elif value is not None:
                arrays[name] = value
        return arrays

    def text(self, width: int | None = None, color: bool = False) -> str:
        """For a terminal that is `width` columns wide; by default, this one."""
        return to_text(self._grid(), max(width or shutil.get_terminal_size((100, 24)).columns, 30), color)

    def svg(self) -> str:
        from cutaway.views.heatmaps.svg import to_svg

        return to_svg(self._grid())

    def png(self) -> bytes:
        return to_png(self.svg())

    def pdf(self) -> bytes:
        return to_pdf(self.svg())

    def save(self, path: File) -> None:
        """As a heat map in .svg, .png, .pdf or .txt, or as arrays in .npz."""
        pictures: Forms = {
            ".svg": self.svg,
            ".png": self.png,
            ".pdf": self.pdf,
            ".txt": lambda: self.text(120),
        }
        file = destination(path, [*pictures, ".npz"])
        if file.suffix.lower() == ".npz":
            save_arrays(file, self._arrays())
        else:
            save_as(file, pictures)

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()


@dataclass(frozen=True, eq=False, repr=False)
class HeatMap(Shown):
    """One traced value."""

    path: str
    value: Floats
    token_ids: list[int]
    tokens: list[str]
    _shown: Grid

    def _grid(self) -> Grid:
        return self._shown

    def _arrays(self) -> Mapping[str, Any]:
        return {self.path: self.value, "token_ids": self.token_ids, "tokens": self.tokens}


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with open_output(path) as file:
        np.savez(file, **arrays)
