"""Converts an SVG to a PNG or a PDF."""

from cutaway.errors import CutawayError, needs_extra
from cutaway.views.diagrams.formats.markup import SANS, element, text


def to_png(svg: str) -> bytes:
    """Renders a PNG at twice the size of the SVG, so that it stays sharp in print."""
    with needs_extra("png", "resvg_py", "A PNG"):
        from resvg_py import svg_to_bytes

    # If no font is installed, resvg silently leaves the text out. Detect that by rendering one letter.
    letter, blank = (
        svg_to_bytes(
            element("svg", content, xmlns="http://www.w3.org/2000/svg", width=9, height=9, font_family=SANS)
        )
        for content in (text("x", 0, 9, "black"), "")
    )
    if letter == blank:
        raise CutawayError(
            "A PNG needs a font, and this machine has none of Helvetica, Arial, Liberation Sans and "
            "DejaVu Sans. Install one, or write SVG."
        )
    return bytes(svg_to_bytes(svg, zoom=2))


def to_pdf(svg: str) -> bytes:
    """Renders a PDF of one page, as vector graphics with the fonts embedded."""
    with needs_extra("pdf", "vl_convert", "A PDF"):
        from vl_convert import svg_to_pdf

    return svg_to_pdf(svg)
