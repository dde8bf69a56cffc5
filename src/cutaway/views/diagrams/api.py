"""The public functions `draw` and `diff`, which turn one model or two into a Picture."""

from dataclasses import replace
from typing import Unpack

from cutaway.analysis.cost import check_source_length, checked_length
from cutaway.architecture.architecture import Architecture
from cutaway.checkpoints.source import Describable, Loaded, Source, source_of
from cutaway.errors import CutawayError
from cutaway.io.settings import checked
from cutaway.io.units import unbroken
from cutaway.views.diagrams.changes import cost_change, mark_changes
from cutaway.views.diagrams.diagram import Diagram, Panel, parts
from cutaway.views.diagrams.headline import headline
from cutaway.views.diagrams.options import Options
from cutaway.views.diagrams.picture import Picture
from cutaway.views.diagrams.view import View
from cutaway.views.text_layout import short_names


def draw(model: Describable, **options: Unpack[Options]) -> Picture:
    """Draws a model's architecture, and returns the Picture. It reads no weights.

    `model` is a model's name or folder, a loaded Model, or an Architecture.
    """
    options = checked(Options, options)
    tokens, only = options["tokens"], options["only"]
    source = source_of(model)
    architecture = source.architecture
    checked_length(architecture, tokens)
    check_source_length([architecture], options["source_tokens"])
    focus = _focus(options["open"], [architecture])
    view = _view(architecture, options, focus, _group(only, focus, [architecture]))
    panels = (view.panel(), view.inset()) if view.focus else (view.panel(),)
    title = options["title"] or ": ".join(filter(None, [*short_names([architecture.name]), only]))
    subtitles = (
        () if only else (f"{unbroken(' ·')} ".join(headline(source, tokens, options["source_tokens"])),)
    )
    return Picture(
        Diagram(title, subtitles, (panels,), options["direction"], bare=options["bare"]), options["theme"]
    )


def diff(old: Describable, new: Describable, *, weights: bool = False, **options: Unpack[Options]) -> Picture:
    """Draws two models side by side, marks their differences, and returns the Picture.

    Boxes with the same path are drawn level, and a table gives the change in cost. With `weights`, it reads
    both checkpoints, and each box also says how much its weights changed.
    """
    options = checked(Options, options)
    tokens, only, bare = options["tokens"], options["only"], options["bare"]
    if weights and any(isinstance(model, Loaded) for model in (old, new)):
        raise CutawayError("weights compares checkpoints. Save the loaded model, and name its folder.")
    sources = source_of(old), source_of(new)
    models = [source.architecture for source in sources]
    length = min(checked_length(model, tokens) for model in models)
    check_source_length(models, options["source_tokens"])
    focus = _focus(options["open"], models)
    group = _group(only, focus, models)
    views = [
        _view(model, options, focus if focus in model.paths else "", group, other)
        for model, other in zip(models, models[::-1], strict=True)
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
    costs = (
        None
        if bare or only
        else cost_change(sources, options["batch"] or 1, length, options["source_tokens"])
    )
    title = options["title"] or ": ".join(filter(None, [" → ".join(names), only]))
    diagram = Diagram(title, subtitles, tuple(bands), options["direction"], True, costs, bare)
    if weights and same:  # one drawing serves for both
        for _, panel in pairs:
            panel.title = f"Inside {focus}" if panel.inset else ""
        diagram = replace(diagram, bands=(tuple(pair[1] for pair in pairs),), aligned=False, table=None)
    return Picture(diagram, options["theme"])


def _with_weight_changes(sources: tuple[Source, Source], panels: list[Panel]) -> tuple[str, ...]:
    from cutaway.views.diagrams.weight_diff import (
        mark_weight_changes,  # it needs NumPy, which drawing alone does not
    )

    return mark_weight_changes(*sources, panels)


def _view(
    model: Architecture, options: Options, focus: str, group: str, other: Architecture | None = None
) -> View:
    shown = options["detail"], options["batch"], options["tokens"], options["unfold"]
    return View(model, *shown, focus, other, group, options["source_tokens"], brief=True)


def _focus(path: str | None, models: list[Architecture]) -> str:
    if path is None:
        return ""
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
