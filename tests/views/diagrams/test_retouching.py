"""The author's choices: the direction, the labels, new names, highlights, one head and several models."""

from xml.etree import ElementTree

import pytest
from command import cutaway as command

import cutaway
from cutaway import CutawayError
from cutaway.views.diagrams.diagram import parts, tiles

SVG = "{http://www.w3.org/2000/svg}"


def boxes(picture):
    """For each panel of the SVG: the top of each box within the panel, and its lines of text, by path."""
    groups = ElementTree.fromstring(picture.svg()).iter(f"{SVG}g")
    return [
        {
            box.get("data-path"): (
                float(box.find(f"{SVG}rect").get("y")),
                ["".join(text.itertext()) for text in box.findall(f"{SVG}text")],
            )
            for box in panel.iter(f"{SVG}g")
            if box.get("class") == "box"
        }
        for panel in groups
        if panel.get("class") == "panel"
    ]


def test_upwards_the_inputs_are_at_the_bottom_in_every_format():
    picture = cutaway.draw("transformer-base", direction="up")
    (drawn,) = boxes(picture)
    order = ["head.unembed", "blocks.0.ffn", "blocks.0.cross", "blocks.0.attn", "embed.tokens"]
    assert sorted(order, key=lambda path: drawn[path][0]) == order
    text = picture.text()
    assert text.index("Softmax") < text.index("Cross-attention") < text.index("source ids")
    assert "▲" in text and "▼" not in text and "flowchart BT" in picture.mermaid()


def test_with_titles_a_box_has_its_name_alone():
    (drawn,) = boxes(cutaway.draw("llama-3-8b", labels="titles", tokens=5))
    assert drawn["blocks.0.attn"][1] == ["Grouped-query attention"]
    assert all(len(lines) == 1 for _, lines in drawn.values())


def test_boxes_frames_and_terminals_can_be_renamed_by_any_copy():
    names = {
        "blocks.7.ffn": "MLP <b>",
        "blocks.0": "Layer",
        "blocks.*.attn_add": "skip",
        "head": "Linear",
        "embed.tokens.input": "Inputs",
        "output": "Output probabilities",
    }
    picture = cutaway.draw("gpt2", rename=names)
    svg = " ".join(ElementTree.fromstring(picture.svg()).itertext())
    for text in (picture.text(), svg):
        assert all(name in text for name in (*names.values(), "Layer ×12"))
        assert not any(old in text for old in ("Feed-forward", "Unembedding", "token ids"))
    assert "<b>MLP #60;b#62;</b>" in picture.mermaid()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["blocks.3.attn"], ["blocks.0.attn"]),
        (["blocks.*.*_norm"], ["blocks.0.attn_norm", "blocks.0.ffn_norm"]),
        (["embed", "blocks.0"], ["embed.tokens", "embed.positions", "embed.sum", "blocks.0"]),
    ],
)
def test_a_highlight_shows_in_every_format(paths, expected):
    plain, picture = cutaway.draw("gpt2"), cutaway.draw("gpt2", highlight=paths)
    assert [part.path for part in parts(picture.diagram.panels[0].body) if part.highlighted] == expected
    assert picture.svg().count('class="highlight"') == len(expected)
    assert all(picture.encode(format) != plain.encode(format) for format in ("text", "ascii", "mermaid"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"highlight": ["blocks.0.atn"]}, "Did you mean blocks.0.attn"),
        ({"highlight": ["blocks.0.attn.weights"]}, "show its inside with `open`"),
        ({"highlight": ["attn"]}, "Give it in full, as in blocks.0.attn"),
        ({"rename": {"MLP": "Network"}}, "Its paths are .*blocks.0.ffn,"),
        ({"highlight": [3]}, "one path"),
        ({"rename": {"embed": "Input"}}, "is drawn as 3 boxes"),
        ({"rename": {"head": " "}}, "must be some text"),
        ({"rename": ["head=Output"]}, "takes a dict"),
        ({"one_head": True, "open": "blocks.0.ffn"}, "such as blocks.0.attn"),
        ({"fit": "poster"}, "slide, column, page"),
    ],
)
def test_bad_choices_are_refused_with_the_fix(options, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.draw("gpt2", **options)


def test_the_command_takes_repeated_flags_and_several_models():
    flags = [
        "--rename",
        "head=a=b",
        "--rename",
        "final_norm=Last",
        "--highlight",
        "head",
        "--highlight",
        "embed",
    ]
    options = {"rename": {"head": "a=b", "final_norm": "Last"}, "highlight": ["head", "embed"]}
    expected = cutaway.draw("gpt2", "tiny-llama", **options).text()
    assert command("draw", "gpt2", "tiny-llama", *flags).stdout == expected + "\n"
    assert "PATH=TEXT" in command("draw", "gpt2", "--rename", "head", status=2).stderr


def test_one_head_is_queries_keys_values_scores_softmax_and_a_sum():
    _, head = cutaway.draw("llama-3-8b", one_head=True).diagram.panels
    titles = [tile.title.split()[0] for tile in tiles(head.body) if tile.path]
    assert titles == ["Queries", "Keys", "Scores", "Causal", "Softmax", "Values", "Weighted"]
    assert ["RoPE" in str(tile.lines) for tile in tiles(head.body)].count(True) == 2
    (cross,) = cutaway.draw("t5-small", only="blocks.0.cross", one_head=True).diagram.panels
    assert {link.target.title for link in cross.links if link.cross} == {"Keys K", "Values V"}


@pytest.mark.parametrize("direction", ["down", "up"])
def test_several_models_are_level_and_neither_is_old_or_new(direction):
    picture = cutaway.draw("gpt2", "bert-base-uncased", "deepseek-v3", direction=direction, labels="titles")
    gpt, bert, deepseek = boxes(picture)
    assert gpt["blocks.0.attn"][0] == bert["blocks.0.attn"][0] == deepseek["blocks.3.attn"][0]
    for text in (picture.text(), picture.svg(), picture.mermaid()):
        assert "124M parameters" in text and "Old" not in text and "changed" not in text
