"""Traces, edits and analyses of the recent families, against the same done by hooks in transformers."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hooks import BACKENDS, body_of, lively, member, on_output, outputs_of, their_parts
from oracle import RECENT, some_ids, their_logits, tiny

import cutaway

IDS = some_ids(14)  # longer than any of their windows
assert_close = partial(np.testing.assert_allclose, atol=3e-4, rtol=3e-4)


@pytest.fixture(scope="module", params=RECENT)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    theirs = type(tiny(folder, request.param)).from_pretrained(folder, attn_implementation="eager")
    models = [cutaway.load(folder, backend=backend, threads=1) for backend in BACKENDS]
    parts = [their_parts(theirs, layer) for layer in range(theirs.config.num_hidden_layers)]
    return SimpleNamespace(name=request.param, theirs=theirs, models=models, parts=parts)


def input_of(theirs, ids, module):
    seen = []
    with module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        their_logits(theirs, ids)
    return seen[0]


def columns_of(head, heads, merged):
    return torch.arange(merged.shape[-1]) // (merged.shape[-1] // heads) == head


def test_a_trace_holds_what_hooks_see(family):
    theirs = family.theirs
    with torch.no_grad():
        weights = [
            one for one in theirs(torch.tensor([IDS]), output_attentions=True).attentions if one is not None
        ]
    expected = {}
    for layer, (block, projection, network) in enumerate(family.parts):
        for name, module in {"": block, ".attn": projection, ".ffn": network}.items():
            expected[f"blocks.{layer}{name}"] = outputs_of(theirs, IDS, [module])[0].reshape(len(IDS), -1)
    for model in family.models:
        trace = model.trace(IDS)
        for path, value in expected.items():
            assert_close(trace[path], value, err_msg=path)
        for path, value in zip(trace.match("blocks.*.attn.weights"), weights, strict=True):
            assert_close(trace[path], value[0], err_msg=path)


def test_the_first_layers_lens_is_the_model_with_the_others_skipped(family):
    (state,) = outputs_of(family.theirs, IDS, [family.parts[0][0]])
    with on_output(family.parts[-1][0], lambda x: state):
        early = their_logits(family.theirs, IDS)
    for model in family.models:
        lens = model.lens(IDS, 3)
        assert lens.paths == ["embed", *(f"blocks.{layer}" for layer in range(len(family.parts)))]
        assert_close(lens.logits[1], -np.sort(-early)[:, :3])


def test_a_contribution_is_what_removing_it_takes_from_the_logits_with_the_norms_held(family):
    theirs, (block, projection, network) = family.theirs, family.parts[0]
    if family.name == "modernbert":
        with pytest.raises(cutaway.CutawayError, match="its head is not linear"):
            family.models[0].contributions(IDS, position=11)
        return

    def held(norm):
        """The norm without its bias, and with the divisor that it really has at position 11."""
        real = input_of(theirs, IDS, norm)[0, 11]
        centred = (lambda x: x - x.mean()) if isinstance(norm, torch.nn.LayerNorm) else (lambda x: x)
        gain = (norm(real) - norm(0 * real)) / centred(real)
        return lambda x: centred(x) * gain

    after = [lambda x: x] * 2
    if hasattr(block, "post_feedforward_layernorm"):
        after = [held(block.post_attention_layernorm), held(block.post_feedforward_layernorm)]
    final = held(member(body_of(theirs), "norm", "ln_f", "final_layer_norm", "final_layernorm"))
    table = theirs.get_output_embeddings().weight

    def effect(written):
        return float(((table[5] - table[9]) @ final(written)).detach())

    merged = input_of(theirs, IDS, projection)[0, 11]
    written = outputs_of(theirs, IDS, [network])[0].reshape(len(IDS), -1)[11]
    logits = their_logits(theirs, IDS)[11]
    for model in family.models:
        split = model.contributions(IDS, 5, 9, position=11)
        assert_close(sum(split.parts.values()), logits[5] - logits[9])
        assert_close(split.parts["blocks.0.ffn"], effect(after[1](written)))
        assert_close(split.parts["blocks.0.attn"], effect(after[0](projection(merged))))
        heads = len(model.trace(IDS)["blocks.0.attn.mix"])
        alone = [projection.weight @ (merged * columns_of(head, heads, merged)) for head in range(heads)]
        assert_close(split.heads["blocks.0.attn"], [effect(after[0](one)) for one in alone])
        assert ("cap" in split.parts) == (family.name == "gemma2")


def test_zeroing_a_head_equals_the_same_by_a_hook(family):
    for layer in (0, 1):
        path, projection = f"blocks.{layer}.attn.mix", family.parts[layer][1]
        heads = len(family.models[0].trace(IDS)[path])
        with projection.register_forward_pre_hook(lambda _, x, n=heads: (x[0] * ~columns_of(1, n, x[0]),)):
            expected = their_logits(family.theirs, IDS)
        for model in family.models:
            assert_close(model.trace(IDS, [], edits={f"{path}[1]": 0}).logits, expected)


def test_patching_sweeps_every_layers_sublayers_and_heads(family):
    theirs, source, layers = family.theirs, some_ids(len(IDS), seed=1), range(len(family.parts))
    (donor,) = outputs_of(theirs, source, [family.parts[1][2]])
    with on_output(family.parts[1][2], lambda x: donor):
        logits = their_logits(theirs, IDS)[11]
    model = family.models[0]
    sublayers, heads = (
        model.patch(IDS, source, 5, 9, over=over, position=11) for over in ("layers", "heads")
    )
    assert sublayers.paths == [f"blocks.{layer}.{name}" for layer in layers for name in ("attn", "ffn")]
    assert_close(sublayers.scores[3], logits[5] - logits[9])
    assert heads.paths == [f"blocks.{layer}.attn.mix" for layer in layers]
    trace = model.trace(source)
    assert np.isfinite(heads.scores).sum(1).tolist() == [len(trace[path]) for path in heads.paths]
    logits = model.trace(IDS, [], edits={"blocks.0.attn.mix[2]": trace["blocks.0.attn.mix[2]"]}).logits[11]
    assert_close(heads.scores[0, 2], logits[5] - logits[9])
    assert "nan" not in heads.text().lower() + heads.svg().lower().replace("dominant", "")


def test_routing_is_the_choice_that_transformers_makes(family):
    routed = {layer: parts[2] for layer, parts in enumerate(family.parts) if hasattr(parts[2], "experts")}
    if not routed:
        with pytest.raises(cutaway.CutawayError, match="no mixture of experts"):
            family.models[0].routing(IDS)
        return
    layer, network = list(routed.items())[-1]
    seen = []
    if family.name == "llama4_text":  # its experts get weighted inputs, and never the weights
        with network.router.register_forward_hook(lambda _, x, output: seen.append(output[0])):
            their_logits(family.theirs, IDS)
        (shares,) = seen
    else:
        with network.experts.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[1:])):
            their_logits(family.theirs, IDS)
        shares = torch.zeros(len(IDS), network.experts.num_experts).scatter(1, *seen)
    for model in family.models:
        routing, path = model.routing(IDS), f"blocks.{layer}.ffn.route"
        assert list(routing.experts) == [f"blocks.{layer}.ffn.route" for layer in routed]
        assert_close(routing.shares[path], shares)
        np.testing.assert_array_equal(routing.load[path], (shares > 0).sum(0))
    first = f"{shares[0].argmax()}:{shares[0].max():{'.2f' if shares.sum(1).max() > 1.01 else '.0%'}}"
    assert first in routing.text(400)


def test_every_box_has_a_heat_map(family):
    trace = family.models[0].trace(IDS, ["blocks.0.**", "blocks.1.**", "head.**"])
    for path in trace:
        assert trace.heat_map(path).text().startswith(path)
    told = trace.heat_map("blocks.1.attn.weights[0]").text(200)
    assert ("sink takes the rest" in told) == (family.name == "gpt_oss")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "changes", ["pattern=local+global,attention.window=4", "latent.rank=6", "pattern=linear+global"]
)
def test_an_edit_acts_alike_with_a_cache_and_without(changes, backend):
    """Past a window, and where the cache holds latents or a state in place of the edited keys."""
    model = lively(f"tiny-llama:vocab=67,layers=2,width=16,{changes}", backend, threads=1)
    ids, other = some_ids(6), model.trace(some_ids(6, seed=1))

    def by_position(value, positions):
        assert "weights" not in path or value.shape[-1] == positions[-1] + 1  # a column for every key
        return value * (1 + np.sin(positions, dtype=np.float32)[:, None] / 2)

    for path in other.match("blocks.0.attn.*"):
        for edit in (other[path], by_position):
            steps = 50 if "weights" in path else 4  # enough for a window's cache to drop tokens
            options = {"max_tokens": steps, "min_tokens": steps, "temperature": 0}
            made = model.generate(ids, edits={path: edit}, **options)

            def whole(value, positions, edit=edit):
                if callable(edit):
                    return edit(value, positions)
                value[tuple(map(slice, edit.shape))] = edit
                return value

            logits = model.trace(ids + made.token_ids[:-1], [], edits={path: whole}).logits[5:]
            assert logits.argmax(1).tolist() == made.token_ids, path


def test_a_classifier_that_pools_the_mean_predicts_from_every_token(tmp_path):
    theirs = tiny(tmp_path, "modernbert", "classify")
    expected = torch.tensor(their_logits(theirs, IDS)).softmax(0)
    for backend in BACKENDS:
        rows = cutaway.load(tmp_path, backend=backend).predictions(IDS).rows
        assert_close([row.before for row in rows], expected[[row.id for row in rows]])
