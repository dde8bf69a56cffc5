"""What is drawn is what runs: the boxes, edges and shapes of the SVG are those of a hooked forward pass."""

import math
import re
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from specimens import BATCH, CROSSING, ODD, PARALLEL, SOURCE, TOKENS, models, seeded, towers

import cutaway
from cutaway.backends.torch.boxes import BoxModule
from cutaway.backends.torch.network import Network

SVG = "{http://www.w3.org/2000/svg}"


def forward_pass(model):
    """Each box's output shape and weight shapes, and the edges, found by following the tensors themselves."""
    network = Network(model).eval()
    shapes, weights, edges, makers, alive = {}, {}, [], {}, []

    def record(path, module, inputs, output):
        output = output.clone()  # dropout hands its input on, and each box needs a tensor of its own
        alive.append(output)
        makers[id(output)] = path
        shapes[path] = list(output.shape)
        weights[path] = sum(parameter.numel() for parameter in module.state_dict().values())
        edges.extend((makers[id(value)], path) for value in inputs[1:])
        return output

    for path, module in network.named_modules():
        if isinstance(module, BoxModule):
            module.register_forward_hook(lambda *seen, path=path: record(path, *seen))
    ids = torch.zeros(BATCH, TOKENS, dtype=torch.long)
    with torch.no_grad():
        network(ids, source=torch.zeros(BATCH, SOURCE, dtype=torch.long) if model.has_encoder else None)
    return shapes, weights, edges


def drawn(picture):
    """The text of each box by path, and the edges between boxes."""
    groups = list(ElementTree.fromstring(picture.svg()).iter(f"{SVG}g"))
    boxes = [group for group in groups if group.get("class") in ("box", "junction")]
    texts = {
        box.get("data-path"): " ".join("".join(text.itertext()) for text in box.findall(f"{SVG}text"))
        for box in boxes
    }
    assert len(texts) == len(boxes)
    ends = [
        (group.get("data-from"), group.get("data-to")) for group in groups if group.get("class") == "link"
    ]
    return texts, [pair for pair in ends if all(pair)]


def check(model):
    shapes, weights, edges = forward_pass(model)
    sizes = {"batch": BATCH, "tokens": TOKENS, "source_tokens": SOURCE if model.has_encoder else None}
    texts, links = drawn(cutaway.draw(model, detail="tensor", unfold=True, **sizes))
    assert set(texts) == set(shapes)
    assert sorted(links) == sorted(edges)
    for path, text in texts.items():
        written = re.search(rf"\b{BATCH}( × [A-Za-z ]*\d+)+$", text)[0]
        assert [int(size) for size in re.findall(r"\d+", written)] == shapes[path], path
        tensors = re.findall(r"(weight|bias|sinks|rate) (\d+(?: × \d+)?)", text)
        borrowed = re.search(r"Unembedding.*tied|tied to the decoder's", text) or (
            "one table for all blocks" in text and ".0." not in path
        )
        own = [sizes for name, sizes in tensors if name == "bias" or not borrowed]
        experts = model.graph.boxes[path].experts
        copies = experts.count if experts else 1
        assert copies * sum(math.prod(map(int, sizes.split(" × "))) for sizes in own) == weights[path], path


@seeded(40)
@given(models())
def test_a_random_recipe_is_drawn_as_it_runs(model):
    check(model)


@seeded(20)
@given(towers())
def test_a_random_encoder_decoder_is_drawn_as_it_runs(model):
    check(model)


@pytest.mark.parametrize("name", ODD | CROSSING)
def test_a_tree_composed_by_hand_is_drawn_as_it_runs(name):
    check((ODD | CROSSING)[name])


def test_the_parallel_block_feeds_both_sublayers_from_one_norm():
    _, links = drawn(cutaway.draw(PARALLEL))
    assert {target for source, target in links if source == "blocks.0.norm"} == {
        "blocks.0.attn",
        "blocks.0.ffn",
    }


@seeded(35)
@given(models() | towers(), st.sampled_from(["overview", "block"]))
def test_less_detail_merges_boxes_and_keeps_the_edges_between_them(model, detail):
    _, _, edges = forward_pass(model)
    texts, links = drawn(cutaway.draw(model, detail=detail, unfold=True))

    def holder(path):
        return next((shown for shown in texts if f"{path}.".startswith(f"{shown}.")), None)

    def through_dropout(path):
        if holder(path):
            return holder(path)
        assert path.endswith("dropout")
        return through_dropout(next(source for source, target in edges if target == path))

    merged = {(through_dropout(source), holder(target)) for source, target in edges if holder(target)}
    assert set(links) == {(source, target) for source, target in merged if source != target}


@pytest.mark.parametrize(
    ("placement", "sources"),
    [
        ("pre", {"attn_norm": ["embed.sum"], "attn": ["attn_norm"], "attn_add": ["attn", "embed.sum"]}),
        ("post", {"attn_norm": ["attn_add"], "attn": ["embed.sum"], "attn_add": ["attn", "embed.sum"]}),
        (
            "residual-after-norm",
            {"attn_norm": ["embed.sum"], "attn": ["attn_norm"], "attn_add": ["attn", "attn_norm"]},
        ),
    ],
)
def test_each_norm_placement_has_its_own_wiring(placement, sources):
    _, links = drawn(cutaway.draw(f"gpt2:norm_placement={placement}"))
    for name, expected in sources.items():
        found = [source.removeprefix("blocks.0.") for source, target in links if target == f"blocks.0.{name}"]
        assert sorted(found) == expected
