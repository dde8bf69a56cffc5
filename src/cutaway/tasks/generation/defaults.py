"""Settles a generation's options: the caller's first, then the checkpoint's, then Cutaway's own."""

from cutaway.errors import CutawayError, check_options
from cutaway.io.settings import checked, settings_of
from cutaway.tasks.generation.options import Options
from cutaway.tasks.runner import Preprocessor


def settled(model: Preprocessor, given: Options) -> Options:
    """Returns every option, checked. Asking for beams turns sampling off, and the other way round."""
    check_options(given, settings_of(Options))
    named = {name: value for name, value in given.items() if value is not None}  # None is the default
    own = checked(Options, named)
    cuts = {"top_k": bool(own["top_k"]), "top_p": own["top_p"] < 1, "min_p": bool(own["min_p"])}
    asked = [name for name in cuts if name in named and cuts[name]]
    if "temperature" in named:
        asked = ["temperature"] if own["temperature"] else []
    if asked and (own["beams"] or 1) > 1:
        raise CutawayError(f"Beams do not sample. Leave out either `beams` or `{asked[0]}`.")
    defaults = dict(model.decoding.options)
    if asked:
        defaults["beams"] = 1
    elif model.architecture.has_encoder:
        defaults.setdefault("temperature", 0)
    if (own["beams"] or 1) > 1:
        defaults["temperature"] = 0
    return checked(Options, defaults | named) if defaults else own
