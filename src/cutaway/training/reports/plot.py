"""The loss curves as a figure."""

import io
from collections.abc import Sequence

from cutaway.errors import needs_extra
from cutaway.training.reports.curves import Curve, by_scale, loss_range
from cutaway.views.text_layout import printable

with needs_extra("train", "matplotlib", "A plot"):
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers tell apart. Each also has a marker, for greyscale.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvP"
_STYLE = {"font.size": 11, "svg.fonttype": "none", "svg.hashsalt": "cutaway", "text.parse_math": False}


def plot(curves: Sequence[Curve], format: str) -> bytes:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        groups = by_scale(curves)
        figure = Figure((8, 1.5 + 3 * len(groups)), layout="constrained")
        plots = dict(zip(groups, figure.subplots(len(groups), squeeze=False).flat, strict=True))
        keys = []
        for index, curve in enumerate(curves):
            colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
            axes = plots[curve.scale]
            axes.plot(*zip(*curve.training, strict=True), color=colour, linewidth=1.2, alpha=0.45)
            axes.plot(
                *zip(*curve.held_out, strict=True), color=colour, linewidth=1.8, marker=marker, markersize=5
            )
            keys.append(Line2D([], [], color=colour, marker=marker))
        for scale, axes in plots.items():
            axes.set(xlabel="step", ylabel="loss, in nats", ylim=loss_range(groups[scale]))
            axes.set_xlim(left=0)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
            title = "Held-out loss (marked) and training loss (faint)"
            axes.set_title(f"{title}\n{scale}" if len(groups) > 1 else title, loc="left")
            axes.grid(color="#e4e6eb")
            axes.spines[["top", "right"]].set_visible(False)
        names = [printable(curve.name) for curve in curves]
        figure.legend(
            keys,
            names,
            loc="outside lower center",
            ncols=4 if max(map(len, names)) < 16 else 2,
            frameon=False,
        )
        file = io.BytesIO()
        figure.savefig(file, format=format, dpi=200, metadata={"Date": None} if format == "svg" else None)
    return file.getvalue()
