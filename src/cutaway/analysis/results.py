"""How a result asks for a view of itself. It computes and draws nothing.

Results are plain records. The views that show them are a layer above, and are found by name only when
someone looks, so that computing never imports any drawing code.
"""

from importlib import import_module
from typing import Any, cast

from cutaway.io.saving import File


def view(name: str) -> Any:
    """A module of cutaway.views."""
    return import_module(f"cutaway.views.{name}")


class ShownAsHeatMap:
    """A result that prints as a heat map, shows itself in a notebook, and saves as a picture or as arrays."""

    def text(self, width: int | None = None, color: bool = False) -> str:
        """The heat map for a terminal that is `width` columns wide, which by default is this terminal."""
        return cast(str, view("heatmaps.formats").as_text(self, width, color))

    def svg(self) -> str:
        """The heat map as SVG."""
        return cast(str, view("heatmaps.formats").as_svg(self))

    def png(self) -> bytes:
        """The heat map as PNG. It needs the png extra."""
        return cast(bytes, view("heatmaps.formats").as_png(self))

    def pdf(self) -> bytes:
        """The heat map as PDF. It needs the pdf extra."""
        return cast(bytes, view("heatmaps.formats").as_pdf(self))

    def save(self, path: File) -> None:
        """Writes the heat map as .svg, .png, .pdf or .txt, or the result's arrays as .npz."""
        view("heatmaps.formats").save(self, path)

    def _arrays(self) -> dict[str, Any]:
        """What an .npz file holds: its fields, where each entry of a dict is one array."""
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
