"""The sampling flags, which `generate` and `chat` share."""

import re

from cutaway.cli.options import count, option, switch, together


def _unescaped(text: str) -> str:
    return re.sub(r"\\([nt\\])", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], "\\"), text)


sampling_options = together(
    count("--max-tokens", help="The most new tokens: 100, or 1,024 in a chat, if they fit."),
    option("--temperature", default=0.8, metavar="X", help="0 always picks the likeliest token."),
    count("--top-k", help="Keep only the N likeliest tokens."),
    option("--top-p", default=0.95, metavar="X", help="Keep the likeliest tokens that add up to this."),
    option("--min-p", default=0.0, metavar="X", help="Drop tokens under this share of the likeliest."),
    option("--repetition-penalty", default=1.0, metavar="X", help="Above 1, discourages tokens seen before."),
    option("--presence-penalty", default=0.0, metavar="X", help="Lowers the logit of a token once chosen."),
    option("--frequency-penalty", default=0.0, metavar="X", help="Lowers it for each time it was chosen."),
    count("--seed", help="Makes the text repeatable."),
    option(
        "--stop",
        multiple=True,
        type=_unescaped,
        metavar="TEXT",
        help="End before this text, in which \\n is a line end. May be repeated.",
    ),
    switch("--truncate", help="When the context is full, drop the oldest tokens."),
)
