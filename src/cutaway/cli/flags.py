"""Spells the Python arguments in the library's messages as a command's flags."""

import re

import click

# The library writes an argument in backticks, as `top_k`, `truncate=True` or `too_long="chunk"`.
_ARGUMENT = re.compile(r'`(\w+)(?:="?([^`"]*)"?)?`')


def with_flags(message: str, command: click.Command | None) -> str:
    """The message, with each argument that this command takes written as its flag: --too-long chunk."""
    options = {one.name: one for one in (command.params if command else ()) if isinstance(one, click.Option)}

    def flag(argument: re.Match[str]) -> str:
        name, value = argument.groups()
        if name not in options:
            return argument[0]
        option = options[name]
        if option.is_flag and value == "False":
            return option.secondary_opts[-1] if option.secondary_opts else argument[0]
        return option.opts[-1] if option.is_flag or value is None else f"{option.opts[-1]} {value}"

    return _ARGUMENT.sub(flag, message)
