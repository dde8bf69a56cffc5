"""A finished picture, in each of its formats."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from cutaway.errors import CutawayError, check_choice
from cutaway.io.saving import File, destination, write
from cutaway.views.diagrams.diagram import Diagram
from cutaway.views.diagrams.formats.converting import to_pdf, to_png
from cutaway.views.diagrams.formats.markup import element
from cutaway.views.diagrams.formats.mermaid import to_mermaid
from cutaway.views.diagrams.formats.svg import to_svg
from cutaway.views.diagrams.formats.text import to_text
from cutaway.views.diagrams.palette import Theme

Format = Literal["text", "ascii", "mermaid", "svg", "png", "pdf"]
BINARY = ("png", "pdf")

_EXTENSIONS = {
    ".txt": "text",
    ".mmd": "mermaid",
    ".md": "mermaid",
    ".svg": "svg",
    ".png": "png",
    ".pdf": "pdf",
}


@dataclass(frozen=True, repr=False)
class Picture:
    """It prints as text, and shows itself as SVG in a notebook."""

    diagram: Diagram
    theme: Theme = "light"

    def text(self) -> str:
        return to_text(self.diagram)

    def ascii(self) -> str:
        return to_text(self.diagram, ascii_only=True)

    def mermaid(self) -> str:
        return to_mermaid(self.diagram, self.theme)

    def svg(self) -> str:
        return to_svg(self.diagram, self.theme)

    def png(self) -> bytes:
        return to_png(self.svg())

    def pdf(self) -> bytes:
        return to_pdf(self.svg())

    def encode(self, format: str) -> bytes:
        """The contents of a file in that format."""
        check_choice("format", format, get_args(Format))
        contents: str | bytes = getattr(self, format)()
        return contents if isinstance(contents, bytes) else f"{contents}\n".encode()

    def save(self, path: File, format: str | None = None) -> None:
        """In the format that the extension names, unless one is given. Mermaid in a .md file is fenced."""
        path = destination(path)
        format = format_for(path, format)
        data = self.encode(format)
        if path.suffix.lower() == ".md" and format != "svg":
            data = b"```%b\n%b```\n" % (b"mermaid" if format == "mermaid" else b"text", data)
        write(path, data)

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_html_(self) -> str:
        """Jupyter cuts off a wide SVG, but shrinks an image to fit."""
        source = f"data:image/svg+xml;base64,{b64encode(self.svg().encode()).decode()}"
        return element("img", src=source, alt=self.diagram.title, style="max-width:100%")


def format_for(path: Path, format: str | None) -> str:
    if format is None:
        return _EXTENSIONS[destination(path, _EXTENSIONS).suffix.lower()]
    implied = _EXTENSIONS.get(path.suffix.lower())
    check_choice("format", format, get_args(Format))
    if implied and implied != format and (implied in ("svg", *BINARY) or format in BINARY):
        raise CutawayError(f"A file named {path} cannot hold {format}. Change the name or the format.")
    return format
