"""The public functions `draw` and `diff`, which turn one model or two into a Picture."""

from dataclasses import replace
from typing import get_args

from cutaway.analysis.cost import checked_length
from cutaway.architecture import counting
from cutaway.architecture.architecture import Architecture
from cutaway.checkpoints.source import Describable, Loaded, Source, source_of
from cutaway.errors import CutawayError, check_choice, check_count
from cutaway.io.units import spell_bytes, spell_count, spell_flops, unbroken
from cutaway.views.diagrams.changes import cost_change, mark_changes
from cutaway.views.diagrams.diagram import Diagram, Direction, Panel, parts
from cutaway.views.diagrams.palette import Theme
from cutaway.views.diagrams.picture import Picture
from cutaway.views.diagrams.view import Detail, View, repeat_starts
from cutaway.views.text_layout import short_names


def draw(
    model: Describable,
    *,
    detail: Detail = "block",
    open: str | None = None,
    direction: Direction = "down",
    theme: Theme = "light",
    batch: int | None = None,
    tokens: int | None = None,
    unfold: bool = False,
    only: str | None = None,
    title: str | None = None,
    bare: bool = False,
) -> Picture:
    """Draws a model's architecture, and returns the Picture. It reads no weights.

    Args:
        model: A model's name or folder, a loaded Model, or an Architecture.
        detail: How much to show: "overview", "block" or "tensor".
        open: The path of a group or box whose inside is shown in a side panel.
        direction: Which way values flow: "down" or "right".
        theme: The colours: "light" or "dark".
        batch: A number to write for the batch axis of each shape.
        tokens: A number to write for the token axis of each shape.
        unfold: Whether to draw every copy of a repeated block, instead of one.
        only: The path of one group to draw instead of the whole model.
        title: A title to use instead of the model's name.
        bare: Whether to leave out the header and the legend.
    """
    _check(detail, direction, theme, batch)
    architecture = source_of(model).architecture
    checked_length(architecture, tokens)
    focus = _focus(open, [architecture])
    view = View(architecture, detail, batch, tokens, unfold, focus, only=_group(only, focus, [architecture]))
    panels = (view.panel(), view.inset()) if view.focus else (view.panel(),)
    title = title or ": ".join(filter(None, [*short_names([architecture.name]), only]))
    subtitles = () if only else _headline(architecture, tokens)
    return Picture(Diagram(str(title), subtitles, (panels,), direction, bare=bare), theme)


def diff(
    old: Describable,
    new: Describable,
    *,
    weights: bool = False,
    detail: Detail = "block",
    open: str | None = None,
    direction: Direction = "down",
    theme: Theme = "light",
    batch: int | None = None,
    tokens: int | None = None,
    unfold: bool = False,
    only: str | None = None,
    title: str | None = None,
    bare: bool = False,
) -> Picture:
    """Draws two models side by side, marks their differences, and returns the Picture.

    Boxes with the same path are drawn level, and a table gives the change in cost. With `weights`, it reads
    both checkpoints, and each box also says how much its weights changed. The other options are those of
    `draw`.
    """
    _check(detail, direction, theme, batch)
    if weights and any(isinstance(model, Loaded) for model in (old, new)):
        raise CutawayError("weights compares checkpoints. Save the loaded model, and name its folder.")
    sources = source_of(old), source_of(new)
    models = [source.architecture for source in sources]
    length = min(checked_length(model, tokens) for model in models)
    focus, breaks = _focus(open, models), {path for model in models for path in repeat_starts(model.root)}
    group = _group(only, focus, models)
    views = [
        View(model, detail, batch, tokens, unfold, focus if focus in model.paths else "", breaks, group)
        for model in models
    ]
    names = short_names([model.name for model in models])
    main = views[0].panel(f"Old: {names[0]}"), views[1].panel(f"New: {names[1]}")
    insets = [view.inset() if view.focus else Panel([]) for view in views]
    pairs = [main, (insets[0], insets[1])] if focus else [main]
    for pair in pairs:
        mark_changes(pair, (models[0], models[1]))
    for inset, age in zip(insets, ("Old", "New"), strict=True):
        inset.title = f"{age}: inside {focus}"
    same = models[0].root == models[1].root
    subtitles: tuple[str, ...] = ("The two compute the same thing from their weights.",) if same else ()
    if weights:
        subtitles = _with_weight_changes(sources, [pair[1] for pair in pairs])
    bands = [tuple(panel for panel in pair if parts(panel.body)) for pair in pairs]
    costs = None if bare or only else cost_change(sources, batch or 1, length)
    title = title or ": ".join(filter(None, [" → ".join(names), only]))
    diagram = Diagram(str(title), subtitles, tuple(bands), direction, True, costs, bare)
    if weights and same:  # one drawing serves for both
        for _, panel in pairs:
            panel.title = f"Inside {focus}" if panel.inset else ""
        diagram = replace(diagram, bands=(tuple(pair[1] for pair in pairs),), aligned=False, table=None)
    return Picture(diagram, theme)


def _with_weight_changes(sources: tuple[Source, Source], panels: list[Panel]) -> tuple[str, ...]:
    from cutaway.views.diagrams.weight_diff import (
        mark_weight_changes,  # it needs NumPy, which drawing alone does not
    )

    return mark_weight_changes(*sources, panels)


def _check(detail: str, direction: str, theme: str, batch: int | None) -> None:
    check_choice("detail", detail, get_args(Detail))
    check_choice("direction", direction, get_args(Direction))
    check_choice("theme", theme, get_args(Theme))
    if batch is not None:
        check_count("batch", batch)


def _focus(path: str | None, models: list[Architecture]) -> str:
    if path is None:
        return ""
    if not isinstance(path, str):
        raise CutawayError(f"Expected one path, such as 'blocks.0.attn', but got {path!r}.")
    if not any(path in model.paths for model in models):
        if longer := [whole for model in models for whole in model.paths if whole.endswith(f".{path}")]:
            raise CutawayError(f"No box has the path {path!r}. Give it in full, as in {longer[0]}.")
        models[-1].graph.box(path)  # raises, with the nearest paths
    return path


def _group(path: str | None, focus: str, models: list[Architecture]) -> str:
    """Checks and returns the path of the group that is to be drawn alone, or "" for the whole model."""
    if path is None:
        return ""
    _focus(path, models)
    for model in models:
        if path not in model.paths:
            raise CutawayError(f"{model.name} has no {path}. Name a group that both models have.")
        if path not in model.graph.groups:
            raise CutawayError(f"{path} is one box. Name a group, such as a block, or pass it as `open`.")
    if focus and not focus.startswith(f"{path}."):
        raise CutawayError(f"{focus} is not inside {path}, which is all that is drawn. Open a part of it.")
    return path


def _headline(model: Architecture, tokens: int | None) -> tuple[str, ...]:
    length, active = checked_length(model, tokens), counting.active_parameters(model)
    size = f"{spell_count(model.parameter_count)} parameters"
    if active != model.parameter_count:
        size += f", {spell_count(active)} active"
    figures = [size, f"{spell_flops(counting.flops(model, length) / length)} a token at {length:,} tokens"]
    if model.cache:
        figures.append(f"{spell_bytes(model.cache_bytes(1))} of KV cache a token")
    return (f"{unbroken(' ·')} ".join(map(unbroken, figures)),)
