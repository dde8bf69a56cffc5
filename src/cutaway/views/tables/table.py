"""A table of text, and its forms for a terminal, Markdown, LaTeX and a notebook."""

import re
from dataclasses import dataclass
from html import escape

from rich.cells import cell_len

from cutaway.views.text_layout import flush_left, flush_right, printable, wrap

COLUMNS = 80

# What stands for each character that LaTeX would run, or would print as another.
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"`": r"\textasciigrave{}", "'": r"\textquotesingle{}", "[": "{[}", "*": "{*}"}
    | {"×": r"$\times$", "–": r"\textendash{}", "µ": r"$\mu$", "…": r"\ldots{}"}
)


@dataclass(frozen=True)
class Table:
    """A table whose first row is the heading. The first column is left-aligned, the rest right-aligned."""

    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()

    def text(self) -> str:
        heading, *body = ([printable(cell) for cell in row] for row in self.rows)
        widths = [max(map(cell_len, column)) for column in zip(*body, strict=True)]
        # A long heading is broken, so that it takes no more than its column's share of the page.
        longest = max((cell_len(word) for cell in heading[1:] for word in cell.split()), default=0)
        share = max(12, min(longest, 24), (COLUMNS - widths[0]) // (len(widths) - 1) - 2)
        rooms = [max(widths[0], 30), *(max(width, share) for width in widths[1:])]
        broken = [wrap(cell, room, room, cell_len) for cell, room in zip(heading, rooms, strict=True)]
        depth = max(map(len, broken))
        top = list(zip(*([""] * (depth - len(lines)) + lines for lines in broken), strict=True))
        widths = [max(width, *map(cell_len, lines)) for width, lines in zip(widths, broken, strict=True)]
        lines = []
        for first, *rest in (*top, ["-" * width for width in widths], *body):
            lines.append(
                "  ".join([flush_left(first, widths[0]), *map(flush_right, rest, widths[1:])]).rstrip()
            )
        notes = [line for note in self.notes for line in wrap(note, COLUMNS, COLUMNS, cell_len)]
        return "\n".join([*lines, *[""] * bool(notes), *notes])

    def markdown(self, align: str = "--:") -> str:
        heading, *body = ([escape_markdown(cell) for cell in row] for row in self.rows)
        rule = [":--", *[align] * (len(heading) - 1)]
        lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *body)]
        return "\n\n".join(["\n".join(lines), *map(escape_markdown, self.notes)])

    def latex(self) -> str:
        heading, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in self.rows)
        opening = rf"\begin{{tabular}}{{l{'r' * (len(self.rows[0]) - 1)}}}"
        notes = [f"% {line}" for note in self.notes for line in wrap(note, COLUMNS, COLUMNS, cell_len)]
        return "\n".join([*notes, opening, r"\hline", heading, r"\hline", *body, r"\hline", r"\end{tabular}"])

    def html(self) -> str:
        rows = [
            "".join(
                f'<{tag} style="text-align:{"right" if index else "left"};white-space:pre;padding:1px 8px">'
                f"{escape(printable(cell))}</{tag}>"
                for index, cell in enumerate(row)
            )
            for row, tag in zip(self.rows, ["th", *["td"] * (len(self.rows) - 1)], strict=True)
        ]
        notes = "".join(f"<p>{escape(printable(note))}</p>" for note in self.notes)
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{notes}"


def escape_latex(text: str) -> str:
    plain = re.sub(r"([-,])(?=\1)", r"\1{}", printable(text).translate(_LATEX))  # two would be joined
    return re.sub(r"^ +", r"\\quad ", plain)


def escape_markdown(text: str) -> str:
    plain = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))
    return re.sub(r"^ +", lambda indent: "&nbsp;" * len(indent[0]), plain)
