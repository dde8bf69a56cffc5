"""Each limit refuses what is past it, with its number, and lets through what is just inside it."""

import json
import re
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import cutaway
from cutaway import Architecture, CutawayError
from cutaway import nodes as n
from cutaway.architecture import leaves
from cutaway.io import limits
from cutaway.io.reader import read_rows

EMBED = n.Named("embed", n.Lookup("tokens", "tokens", 9, 4))
SCALE = n.Scale("scale", 2)


def tree(middle):
    return Architecture(n.Chain(EMBED, middle), 8, "none")


def nested(wrap, times, inner=SCALE):
    return reduce(lambda body, index: wrap(body, f"n{index}"), range(times), inner)


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text(encoding="utf-8")
    for name, limit in vars(limits).items():
        if name.startswith("MAX_"):
            assert re.search(rf"\| ({limit:,}|{limit / 1e6:g} MB)\b(?!,\d)", page), name


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        *((name, "100,000,000") for name in ("config.json", "tokenizer.json", "tokenizer_config.json")),
        ("chat_template.jinja", "1,000,000"),
        ("model.toml", "1,000,000"),
    ],
)
def test_a_huge_settings_file_is_refused_unread(tmp_path, name, limit):
    cutaway.create(tree(SCALE)).save(tmp_path)
    (tmp_path / "vocab.txt").write_text("[UNK]\n")  # or else the tokenizer's settings are not read
    with (tmp_path / name).open("wb") as file:
        file.truncate(200_000_000)  # a hole, which takes no room
    with pytest.raises(CutawayError, match=f"{name} has 200,000,000 bytes.* at most {limit}"):
        cutaway.load(tmp_path / name if name.endswith(".toml") else tmp_path)


def test_a_huge_safetensors_header_is_refused(tmp_path):
    cutaway.create(tree(SCALE)).save(tmp_path)
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write((limits.MAX_SETTINGS + 1).to_bytes(8, "little"))
        file.truncate(200_000_000)
    with pytest.raises(CutawayError, match="header too large"):
        cutaway.load(tmp_path)


@pytest.mark.parametrize("depth", [200, 100_000])
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("config.json", '{"a": NEST}'),
        ("a.toml", "a = NEST"),
        ("a.toml", "KEY = 1"),
        ("a.jsonl", '{"a": NEST}'),
    ],
)
def test_deep_nesting_is_refused(tmp_path, name, form, depth):
    text = form.replace("NEST", "[" * depth + "]" * depth).replace("KEY", "a" + ".a" * depth)
    (path := tmp_path / name).write_text(text)
    with pytest.raises(CutawayError, match=f"{name}.* nested more than 200 levels"):
        list(read_rows(path)) if name == "a.jsonl" else cutaway.describe(path)


def test_bases_and_changes_chain_only_so_far(tmp_path):
    for index in range(40):
        base = f"{index - 1}.toml" if index else "tiny-gpt"
        (tmp_path / f"{index}.toml").write_text(f'base = "{base}"\nlayers = 1')
    assert cutaway.describe(f"{tmp_path}/29.toml:layers=2:layers=3").recipe.layers == 3
    for name in (tmp_path / "39.toml", f"{tmp_path}/31.toml:layers=2", "gpt2" + ":layers=1" * 5000):
        with pytest.raises(CutawayError, match=r"^A model can be derived through at most 32"):
            cutaway.describe(name)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("context=16777217", "context can be at most 16,777,216"),
        (f"vocab={10**400}", "vocab can be at most 67,108,864"),
        ("experts=4097", "experts can be at most 4,096"),
        ("experts=4096,layers=17", "65,536 in all"),
        ("epsilon=1e-300", "range of float32"),
    ],
)
def test_a_recipe_past_a_limit_is_refused(changes, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.describe(f"gpt2:{changes}")


@pytest.mark.parametrize(
    ("middle", "message"),
    [
        (n.Repeat(1025, SCALE), "1,024 layers, not 1,025"),
        (n.Repeat(1000, n.Repeat(1000, n.Repeat(1000, SCALE))), "1,024 layers, not 1,000,000,000"),
        (n.Chain(n.Repeat(600, SCALE), n.Repeat(600, SCALE, 600)), "1,024 layers, not 1,200"),
        (nested(lambda body, name: n.Chain(body, body), 50, n.Chain()), "at most 100,000 nodes"),
        (nested(n.Residual, 63), "at most 64 deep"),
        (nested(n.Residual, 5000), "at most 64 deep"),
        (n.Scale("a" * 1001, 2), "at most 1,000 characters"),
        (n.Mixture(n.Chain(n.Linear("router", 4, 5000), n.Route("route", 1)), SCALE), "4,096 experts"),
        (leaves.Mix("alone"), "not a node that a model can hold"),
    ],
    ids=range(9),
)
def test_a_tree_past_a_limit_is_refused_before_it_is_unfolded(middle, message):
    with pytest.raises(CutawayError, match=message):
        tree(middle)


def test_a_stored_repeat_is_held_to_the_same_limit(tmp_path):
    cutaway.create(tree(n.Repeat(2, SCALE))).save(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace('"count": 2', '"count": 60000000'))
    with pytest.raises(CutawayError, match="1,024 layers, not 60,000,000"):
        cutaway.describe(tmp_path)


@pytest.mark.parametrize(
    ("wrap", "factor"),
    [(lambda body, name: n.Sum(n.Chain(), body, name=name), 64), (lambda body, name: n.Named(name, body), 2)],
)
def test_the_deepest_tree_saves_runs_and_draws(tmp_path, wrap, factor):
    cutaway.create(tree(nested(wrap, 62))).save(tmp_path)
    for backend in ("native", "torch"):
        model = cutaway.load(tmp_path, backend=backend)
        np.testing.assert_allclose(model.hidden([1]), factor * model.trace([1])["embed"], rtol=1e-5)
    assert "<svg" in cutaway.draw(tmp_path).svg()


def test_a_pattern_of_many_wildcards_is_matched_at_once():
    graph = tree(nested(lambda body, name: n.Named(name, body), 20)).graph
    assert graph.match("**." * 2000 + "scale") == [list(graph.boxes)[-1]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", lambda: "a\n" + "b" * 2**24 + "c\n", "line 2: it is over 16,777,216 characters"),
        ("a.csv", lambda: "text,b\n" + f'"{"a" * 2**20}\n",' * 17, "line 2: .* over 16,777,216 characters"),
        ("a.csv", lambda: "text" + "," * 2**14 + "\na\n", "over 16,384 columns"),
        (
            "a.jsonl",
            lambda: json.dumps({"text": "a"} | dict.fromkeys(range(2**14), "")),
            "16,385 keys.* at most 16,384 columns",
        ),
    ],
)
def test_an_input_that_is_too_wide_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content())
    with pytest.raises(CutawayError, match=message):
        list(read_rows(tmp_path / name))
