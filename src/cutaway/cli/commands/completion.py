"""The command `completion`."""

import click


@click.command
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that gives a shell its Tab completion.

    Put the example in ~/.bashrc, or with zsh in ~/.zshrc. In fish, it is: cutaway completion fish | source

    \b
    Example: eval "$(cutaway completion bash)"
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    script = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    print(
        script(click.get_current_context().find_root().command, {}, "cutaway", "_CUTAWAY_COMPLETE").source()
    )
