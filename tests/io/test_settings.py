"""One declaration gives a setting its check, its flag and its field in a request."""

import json
from typing import Annotated, Literal, TypedDict

import click
import numpy as np
import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from cutaway import CutawayError
from cutaway.cli.options import flags
from cutaway.io.settings import Setting, checked
from cutaway.server.schemas import Body, with_settings


class Brew(TypedDict, total=False):
    tea_share: Annotated[float, Setting("Of each of the `cups`.", default=0.5, minimum=0, maximum=1)]
    cups: Annotated[int | None, Setting("How many.")]
    leaf: Annotated[Literal["green", "black"], Setting("Which tea.", default="green")]
    milk: Annotated[bool, Setting("Add milk.", default=False)]
    pot: Annotated[object, Setting("The pot.", python_only=True)]


DEFAULTS = {"tea_share": 0.5, "cups": None, "leaf": "green", "milk": False}
BAD = [{"tea_share": 1.5}, {"cups": 0}, {"cups": 1.5}, {"leaf": "white"}, {"milk": "no"}, {"sugar": 1}]


def test_python_gets_defaults_and_plain_values():
    found = checked(Brew, {"cups": np.int64(2), "milk": np.True_})
    assert json.loads(json.dumps(found)) == DEFAULTS | {"cups": 2, "milk": True, "pot": None}


@pytest.mark.parametrize("given", BAD)
def test_python_and_a_request_refuse_the_same_values_by_name(given):
    (name,) = given
    with pytest.raises(CutawayError, match=name):
        checked(Brew, given)
    with pytest.raises(ValidationError, match=name):
        with_settings(Brew)(Body).model_validate(given)


def run(*arguments, **how):
    command = click.command("brew")(flags(Brew, **how)(lambda **given: print(json.dumps(given))))
    return CliRunner().invoke(command, arguments, terminal_width=200).output


def test_a_command_gets_flags_and_help():
    assert json.loads(run()) == DEFAULTS
    given = run("--tea-share", "1", "--cups", "2", "--leaf", "black", "--milk")
    assert json.loads(given) == {"tea_share": 1, "cups": 2, "leaf": "black", "milk": True}
    assert "Of each of the --cups.  [default: 0.5]" in run("--help")
    assert "--leaf green|black" in run("--help")


def test_a_command_can_show_the_defaults_and_not_pass_them():
    assert json.loads(run(pass_defaults=False)) == dict.fromkeys(DEFAULTS)
    assert "[default: 0.5]" in run("--help", pass_defaults=False)


def test_a_request_states_only_its_differences():
    @with_settings(Brew, without=["milk"], tea_share={"default": 1})
    class Order(Body):
        cups: Literal["one", "two"] = "one"

    assert dict(Order()) == {"tea_share": 1, "cups": "one", "leaf": "green"}
    schema = Order.model_json_schema()["properties"]
    assert (schema["tea_share"]["maximum"], schema["cups"]["description"]) == (1, "How many.")
