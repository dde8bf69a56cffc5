"""Gives results their display methods, such as `text`, `svg` and `save`.

Results are plain records. The code that draws them is in cutaway.views, a higher layer, which is imported by
name only when a result is displayed. That way, computing a result never imports any drawing code.
"""

from importlib import import_module
from typing import Any, cast

from cutaway.io.saving import File


def view(name: str) -> Any:
    """Imports and returns the module of cutaway.views that has this name."""
    return import_module(f"cutaway.views.{name}")


class ShownAsHeatMap:
    """A result that prints as a heat map, shows itself in a notebook, and saves as a picture or as arrays."""

    def text(self, width: int | None = None, color: bool = False) -> str:
        """Returns the heat map as text that is at most `width` columns wide, by default the terminal's.

        With `color`, it is coloured with ANSI escape codes.
        """
        return cast(str, view("heatmaps.formats").as_text(self, width, color))

    def svg(self) -> str:
        """Returns the heat map as SVG."""
        return cast(str, view("heatmaps.formats").as_svg(self))

    def png(self) -> bytes:
        """Returns the heat map as PNG. It needs the png extra."""
        return cast(bytes, view("heatmaps.formats").as_png(self))

    def pdf(self) -> bytes:
        """Returns the heat map as PDF. It needs the pdf extra."""
        return cast(bytes, view("heatmaps.formats").as_pdf(self))

    def save(self, path: File) -> None:
        """Writes the heat map as .svg, .png, .pdf or .txt, or the result's arrays as .npz."""
        view("heatmaps.formats").save(self, path)

    def _arrays(self) -> dict[str, Any]:
        """Returns the arrays for an .npz file: one for each field, or for each entry of a dict field."""
        arrays: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, dict):
                arrays |= {f"{name}/{key}": item for key, item in value.items()}
            elif value is not None:
                arrays[name] = value
        return arrays

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()
