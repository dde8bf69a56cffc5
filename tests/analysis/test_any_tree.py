"""Whatever can be drawn can be traced, edited and analysed."""

import re

import numpy as np
import pytest
from hooks import BACKENDS, lively
from hypothesis import given
from specimens import ODD, TOKENS, models, seeded
from views.diagrams.test_truth import drawn

import cutaway
from cutaway.nodes import Chain, LayerNorm, Linear


def some_tokens(architecture):
    return [index % architecture.vocab for index in range(TOKENS)]


def check_shapes(architecture):
    texts, _ = drawn(cutaway.draw(architecture, detail="tensor", unfold=True, batch=1, tokens=TOKENS))
    assert set(texts) == set(architecture.graph.boxes)
    for backend in BACKENDS:
        trace = lively(architecture, backend).trace(some_tokens(architecture))
        for path, text in texts.items():
            written = re.search(r"\b1( × [A-Za-z ]*\d+)+$", text)[0]
            assert (1, *trace[path].shape) == tuple(map(int, re.findall(r"\d+", written))), path


@seeded(20)
@given(models())
def test_every_box_of_a_recipe_is_traced_in_the_shape_that_is_drawn(architecture):
    check_shapes(architecture)


@pytest.mark.parametrize("name", ODD)
def test_every_box_of_an_odd_tree_is_traced_in_the_shape_that_is_drawn(name):
    check_shapes(ODD[name])


@pytest.mark.parametrize("name", ODD)
def test_backends_agree_when_every_box_of_an_odd_tree_is_edited(name):
    native, eager = (
        lively(ODD[name], backend).trace(some_tokens(ODD[name]), edits={"**": lambda x: x * 0.9 + 0.01})
        for backend in BACKENDS
    )
    for path in native:
        np.testing.assert_allclose(native[path], eager[path], atol=2e-4, rtol=2e-4, err_msg=path)


@pytest.mark.parametrize("name", ODD)
def test_an_odd_tree_under_a_head_has_a_true_lens_and_parts_that_add_up(name):
    body = ODD[name]
    width = body.graph.box(body.hidden_path).shape[-1].size
    tree = Chain(body.root, LayerNorm("closing", width), Linear("head", width, body.vocab))
    model, ids = lively(cutaway.Architecture(tree, body.context)), some_tokens(body)
    logits, lens, split = model.logits(ids), model.lens(ids, 1), model.contributions(ids, center=False)
    np.testing.assert_array_equal(lens.logits[-1, :, 0], logits.max(1))
    assert sum(split.parts.values()) == pytest.approx(logits[-1].max(), abs=1e-4)
    assert lens.text() and split.text()
