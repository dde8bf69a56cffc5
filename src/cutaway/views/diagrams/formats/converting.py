"""Converts an SVG to a PNG or a PDF."""

import re
import struct
import zlib

from cutaway.errors import CutawayError, needs_extra
from cutaway.views.diagrams.formats.markup import SANS, element, text

_DPI = 300
_INCHES = re.compile(r'(?<=^<svg xmlns="http://www.w3.org/2000/svg" )width="([\d.]+)in" height="([\d.]+)in"')
_PNG_HEADER = 33  # bytes: the signature, and the chunk that must come first


def _in_dots(svg: str, dpi: int, places: int = 0) -> str:
    """Rewrites a size in inches as a number of dots, since each converter has its own idea of an inch."""

    def in_dots(size: re.Match[str]) -> str:
        wide, high = (round(float(inches) * dpi, places) for inches in size.groups())
        return f'width="{wide}" height="{high}" preserveAspectRatio="none"'  # rounding must leave no sliver

    return _INCHES.sub(in_dots, svg)


def _with_resolution(png: bytes) -> bytes:
    """Adds the chunk from which a slide or a document takes a PNG's physical size."""
    per_metre = round(_DPI / 0.0254)
    chunk = b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1)
    whole = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER] + whole + png[_PNG_HEADER:]


def to_png(svg: str) -> bytes:
    """Renders a PNG that stays sharp in print: at twice the SVG's size, or at 300 dpi if it is in inches."""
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
    if _INCHES.search(svg):
        return _with_resolution(bytes(svg_to_bytes(_in_dots(svg, _DPI))))
    return bytes(svg_to_bytes(svg, zoom=2))


def to_pdf(svg: str) -> bytes:
    """Renders a PDF of one page, as vector graphics with the fonts embedded."""
    with needs_extra("pdf", "vl_convert", "A PDF"):
        from vl_convert import svg_to_pdf

    return svg_to_pdf(_in_dots(svg, 72, 2))
