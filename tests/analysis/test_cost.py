"""`cost` against PyTorch's own counts, transformers' models and the native engine's memory."""

import csv
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
import transformers
from command import cutaway as command
from command import json_lines
from hypothesis import given
from oracle import RECENT, tiny
from pypdf import PdfReader
from specimens import BATCH, PARALLEL, SOURCE, TOKENS, models, named, seeded, towers
from torch.utils.flop_counter import FlopCounterMode

import cutaway
from cutaway import CutawayError
from cutaway.backends.native.packing import Packing
from cutaway.backends.protocol import Span
from cutaway.backends.torch import recurrence
from cutaway.backends.torch.network import Network
from cutaway.io.units import spell_bytes, spell_count, spell_flops, spell_seconds

SMALL = "tiny-gpt:width=32,vocab=50,layers=2"
TOWERS = "tiny-transformer:width=32,vocab=50,layers=2,kv_heads=2"


@pytest.fixture(autouse=True)
def _plain_recurrence(monkeypatch):
    """The delta rule's form for many tokens at once does more arithmetic than the rule itself."""
    monkeypatch.setattr(recurrence, "CHUNK", 1)


def assert_counts_equal_the_modules(model):
    ours = cutaway.create(model, backend="torch")
    cost, backend = cutaway.cost(model, batch=BATCH, tokens=TOKENS), ours._backend
    cache = backend.new_cache(TOKENS + 1) if model.causal else None

    def counted(tokens):
        with FlopCounterMode(display=False) as counter:  # with every box watched, attention runs unfused
            inside = [path for site in model.graph.attention for path in site.inside]
            backend.run([Span([0] * tokens, cache=cache)], [*inside, model.paths[-1]])
        return counter.get_total_flops()

    assert cost.parameters == sum(parameter.numel() for parameter in ours.module.parameters())
    assert cost.parameters == sum(cost.parameters_by_part.values())
    assert cost.prefill_flops == BATCH * counted(TOKENS)
    if not model.causal:
        assert cost.decode_flops == cost.kv_cache_bytes == 0
        return
    assert cost.decode_flops == BATCH * (counted(1) - flops_on_cached_latents(model))


def flops_on_cached_latents(model):
    """The backends make the earlier tokens' keys and values again, which `decode_flops` leaves out."""
    remade = re.compile(r"blocks\.\d+\.attn\.(key|value)")
    latent = tuple(path.removesuffix("kv_down") for path in model.paths if path.endswith(".kv_down"))
    sizes = (
        one.size for name, one in model.parameters.items() if name.startswith(latent) and remade.match(name)
    )
    return 2 * TOKENS * sum(sizes)


@pytest.mark.parametrize(("name", "parameters"), [("gpt2", 124_439_808), ("gpt2-xl", 1_557_611_200)])
def test_gpt2_has_its_published_size(name, parameters):
    cost = cutaway.cost(name)
    assert cost.parameters == cost.active_parameters == parameters
    assert cost.weight_bytes == 4 * parameters
    assert "FLOPs are twice the multiply-adds" in " ".join(str(cost).split())


@seeded(30)
@given(models())
def test_parameters_and_flops_equal_those_of_the_module(model):
    assert_counts_equal_the_modules(model)


@pytest.mark.parametrize("family", RECENT)
def test_each_familys_parameters_and_flops_equal_those_of_the_module(tmp_path, family):
    tiny(tmp_path, family)
    assert_counts_equal_the_modules(cutaway.describe(tmp_path))


@pytest.mark.parametrize("family", ["deepseek_v3", "gpt_oss", "llama4_text", "qwen3_next"])
def test_a_mixtures_parts_and_active_parameters_are_those_of_transformers_tensors(tmp_path, family):
    theirs = tiny(tmp_path, family)

    def size(pattern):
        return sum(one.numel() for name, one in theirs.named_parameters() if re.search(pattern, name))

    cost, experts = cutaway.cost(tmp_path), size(r"\.experts\.")
    parts = {
        "ffn experts": experts,
        "ffn shared": size("shared_expert"),
        "ffn routers": size(r"\.(gate|router)\."),
        "ffn": size(r"(mlp|feed_forward)\.\w+_proj"),
    }
    assert {part: cost.parameters_by_part.get(part, 0) for part in parts} == parts
    count = next(len(one) for name, one in theirs.named_parameters() if ".experts." in name)
    assert cost.active_parameters == size("") - experts // count * (count - theirs.config.num_experts_per_tok)


@pytest.mark.parametrize(("name", "size"), [("llama-3-8b", 131_072), ("deepseek-v3", 70_272)])
def test_a_tokens_share_of_the_cache_is_the_published_one(name, size):
    (cost,) = json_lines("cost", name, "--tokens", 1000, "--batch", 2)
    assert (cost["kv_cache_bytes_per_token"], cost["kv_cache_bytes"]) == (size, 2000 * size)
    assert cost["kv_cache_bytes_by_precision"]["float32"] == 4000 * size
    assert ["per", "token", f"{size:,}", "B"] in [
        line.split() for line in str(cutaway.cost(name)).splitlines()
    ]


def test_a_window_caps_the_cache_and_a_linear_block_keeps_only_its_state():
    sizes = [cutaway.cost("mistral-7b", tokens=tokens).kv_cache_bytes for tokens in (4095, 4096, 32768)]
    assert sizes == [4095 * 131_072, 4096 * 131_072, 4096 * 131_072]
    gemma = cutaway.cost("gemma-3-27b", tokens=5000)
    assert gemma.kv_cache_bytes == (10 * 5000 + 52 * 1024) * 2 * 16 * 128 * 2
    state = 32 * 128 * 128 + 3 * (2 * 16 * 128 + 32 * 128)  # the matrices, and the convolution's last inputs
    qwen = cutaway.cost("qwen3-next-80b-a3b", tokens=5000)
    assert qwen.kv_cache_bytes == (12 * 5000 * 2 * 2 * 256 + 36 * state) * 2
    assert qwen.kv_cache_bytes_per_token == 12 * 2 * 2 * 256 * 2


def test_the_base_transformer_has_each_stacks_parameters_by_the_papers_sizes():
    cost = cutaway.cost("transformer-base")
    attention, feed_forward, norm = 6 * 4 * 513 * 512, 6 * (513 * 2048 + 2049 * 512), 6 * 2 * 512
    encoder = {"encoder attn": attention, "encoder ffn": feed_forward, "encoder norms": 2 * norm}
    decoder = {"attn": attention, "cross": attention, "ffn": feed_forward, "norms": 3 * norm}
    assert cost.parameters_by_part == {"embed": 37000 * 512, **encoder, **decoder}
    assert cost.parameters == 63_082_496


@seeded(15)
@given(towers())
def test_an_encoder_decoders_flops_are_torchs_and_a_decode_step_does_not_pay_for_the_source(model):
    backend = cutaway.create(model, backend="torch")._backend
    cache = backend.new_cache(TOKENS + 1)

    def counted(tokens):
        with FlopCounterMode(display=False) as counter:  # with every box watched, attention runs unfused
            inside = [path for site in model.graph.attention for path in site.inside]
            wanted = [path for path in inside if not (cache.length and model.graph.boxes[path].on_source)]
            backend.run([Span([0] * tokens, cache=cache, source=[0] * SOURCE)], [*wanted, model.paths[-1]])
        return counter.get_total_flops()

    cost = cutaway.cost(model, batch=BATCH, tokens=TOKENS, source_tokens=SOURCE)
    assert cost.parameters == sum(parameter.numel() for parameter in Network(model).parameters())
    assert cost.parameters == sum(cost.parameters_by_part.values())
    assert cost.prefill_flops == BATCH * counted(TOKENS)
    assert cost.decode_flops == BATCH * (counted(1) - flops_on_cached_latents(model))


def test_the_sources_flops_are_the_encoders_and_those_of_cross_attentions_keys_and_values():
    block = 100 * (4 * 512 * 512 + 2 * 512 * 2048) + 2 * 100 * 100 * 512
    cost = cutaway.cost("transformer-base", tokens=7, source_tokens=100)
    assert cost.source_flops == 2 * 6 * (block + 100 * 2 * 512 * 512)


@pytest.mark.parametrize(("tokens", "source"), [(1, 40), (50, 16), (20, None)])
def test_both_caches_are_what_the_engine_holds(tokens, source):
    backend = cutaway.create(TOWERS)._backend
    cache = backend.new_cache(tokens)
    backend.run([Span([0] * tokens, cache=cache, source=[0] * (source or tokens))], ["head"])
    cost = cutaway.cost(TOWERS, tokens=tokens, source_tokens=source, batch=3)
    assert cost.kv_cache_bytes_by_precision["engine"] == 3 * cache.nbytes
    each = 3 * 2 * 2 * 2 * 8 * 4  # sequences, blocks, K and V, heads, their size, bytes
    assert (cost.kv_cache_bytes, cost.cross_cache_bytes) == (
        each * (tokens + (source or tokens)),
        each * (source or tokens),
    )


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_measuring_times_the_encoder_in_the_prefill_alone(backend):
    timing = cutaway.cost(TOWERS, tokens=4, source_tokens=9, measure=True, backend=backend).timing
    for part, in_decode in {"encoder.blocks.*.attn": False, "cross.value": False, "cross.out": True}.items():
        assert any(part in name for name in timing.prefill)
        assert any(part in name for name in timing.decode) == in_decode


def test_in_a_comparison_the_sources_length_is_for_the_encoder_decoders():
    t5, gpt2 = json_lines("cost", "t5-small", "gpt2", "--tokens", 32, "--source-tokens", 48)
    assert (t5["source_tokens"], t5["cross_cache_bytes"]) == (48, 48 * 6 * 2 * 512 * 4)
    assert gpt2["source_tokens"] == gpt2["cross_cache_bytes"] == gpt2["source_flops"] == 0
    rows = [line.split() for line in str(cutaway.cost("gpt2", "t5-small", tokens=32)).splitlines()]
    assert ["Source", "tokens", "–", "32"] in rows
    with pytest.raises(CutawayError, match="513 source tokens are more than the 512 that t5-small holds"):
        cutaway.cost("gpt2", "t5-small", source_tokens=513)


def test_doubling_the_length_more_than_doubles_the_flops():
    assert (
        cutaway.cost("gpt2", tokens=1024).prefill_flops > 2 * cutaway.cost("gpt2", tokens=512).prefill_flops
    )


def test_a_mixture_from_a_config_counts_as_in_transformers(tmp_path):
    config = transformers.MixtralConfig(
        dtype="bfloat16", sliding_window=None
    )  # the defaults are Mixtral 8x7B
    config.architectures = ["MixtralForCausalLM"]
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        theirs = dict(transformers.MixtralForCausalLM(config).named_parameters())
    total = sum(parameter.numel() for parameter in theirs.values())
    experts = sum(parameter.numel() for name, parameter in theirs.items() if ".experts." in name)
    cost = cutaway.cost(tmp_path)
    assert (cost.parameters, cost.parameters_by_part["ffn experts"]) == (total, experts)
    assert cost.active_parameters == total - experts * 6 // 8
    assert (cost.stored_as, cost.weight_bytes) == ("bfloat16", 2 * total)


@pytest.mark.parametrize(
    "changes",
    [
        "",
        ",kv_heads=2,head_size=6",
        ",attention.window=8",
        ",latent.rank=10",
        ",pattern=linear+local,attention.window=20",
    ],
)
@pytest.mark.parametrize("tokens", [1, 16, 50, 128])
def test_kv_bytes_are_what_the_engine_holds(changes, tokens):
    backend = cutaway.create(SMALL + changes)._backend
    cache = backend.new_cache(tokens)
    for _ in range(tokens):  # a longer step borrows room for all of its tokens
        backend.run([Span([0], cache=cache)], ["head"])
    sizes = cutaway.cost(SMALL + changes, tokens=tokens, batch=3).kv_cache_bytes_by_precision
    assert sizes["float32"] <= sizes["engine"] == 3 * cache.nbytes


@seeded(20)
@given(models() | towers())
@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_quantised_bytes_are_the_engines_rounded_matrices_and_the_rest_as_stored(precision, model):
    packing = Packing(model, lambda name: np.dtype(np.float32), precision)
    rounded = {path: matrix.name for path, matrix in packing.matrices.items() if matrix.bits}
    arrays = packing.views(bytearray(packing.size))
    packed = sum(
        array.nbytes
        for name, array in arrays.items()
        if name.endswith(("/panels", "/scales")) and name.partition("/")[0] in rounded
    )
    learned = {name: item for name, item in model.parameters.items() if item.learned}
    rest = sum(4 * item.size for name, item in learned.items() if name not in rounded.values())
    assert cutaway.cost(model, precision=precision).weight_bytes == packed + rest


def test_a_tree_composed_by_hand_is_costed_by_its_own_parts():
    parts = cutaway.cost(PARALLEL).parameters_by_part
    assert parts == {
        "embed": 32000 * 512,
        "norms": 7 * 2 * 512,
        "attn": 6 * 4 * 513 * 512,
        "ffn": 6 * (513 * 2048 + 2049 * 512),
    }


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_measuring_times_the_boxes_of_both_steps(backend):
    cost = cutaway.cost(SMALL, tokens=8, measure=True, backend=backend)
    for step in (cost.timing.prefill, cost.timing.decode):
        assert sum(name.startswith("blocks.*.attn") and name.endswith("qkv") for name in step) == 1
        assert any(name.endswith("unembed") for name in step)
        assert sum(step.values()) > 0
    assert "on random float32 weights" in " ".join(str(cost).split())


def test_measuring_uses_a_checkpoints_own_weights_and_an_encoder_has_no_decode_step(tmp_path):
    cutaway.create("tiny-bert:width=32,vocab=50,layers=1").save(tmp_path)
    timing = cutaway.cost(tmp_path, measure=True).timing
    assert timing.trained and timing.prefill and not timing.decode


def test_several_models_stand_side_by_side_and_save_in_each_form(tmp_path):
    costs = cutaway.cost(["gpt2", named("<i>a|b</i>")])
    assert [cost.parameters for cost in costs] == [124_439_808, 19 * 8 + 9 * 8]
    assert any(line.split() == ["Parameters", "124,439,808", "224"] for line in str(costs).splitlines())
    assert "&lt;i&gt;a|b&lt;/i&gt;" in costs._repr_html_() and "<i>" not in costs._repr_html_()
    for name, part in {
        "a.txt": "<i>a|b</i>",
        "a.md": r"\<i\>a\|b",
        "a.html": "<table>",
        "a.jsonl": "224",
    }.items():
        costs.save(tmp_path / name)
        assert part in (tmp_path / name).read_text(encoding="utf-8")
    with pytest.raises(CutawayError, match=r"\.txt, \.md"):
        costs.save(tmp_path / "a.doc")


def test_the_csv_has_a_row_of_exact_figures_for_each_model_and_no_formula(tmp_path):
    cutaway.cost("gpt2", named('=1+1,"é"'), "mixtral-8x7b", tokens=16).save(tmp_path / "costs.csv")
    assert (tmp_path / "costs.csv").read_bytes().startswith(b"\xef\xbb\xbfmodel,")
    with (tmp_path / "costs.csv").open(encoding="utf-8-sig", newline="") as file:
        gpt2, odd, mixtral = csv.DictReader(file)
    assert (gpt2["model"], gpt2["parameters"], odd["model"]) == ("gpt2", "124439808", '\'=1+1,"é"')
    assert gpt2["kv_cache_bytes_by_precision.bfloat16"] == str(16 * 12 * 2 * 768 * 2)
    assert [row["parameters_by_part.ffn routers"] for row in (gpt2, mixtral)] == ["", str(32 * 4096 * 8)]


ODD_NAME = r"""\input{x}$a_b^c$ #1 50% & ~<d>|"e"--[f]*`g'"""


def test_a_name_is_escaped_for_latex(tmp_path):
    command("cost", "gpt2", "-o", tmp_path / "costs.tex")
    assert r"Parameters & 124,439,808 \\" in (tmp_path / "costs.tex").read_text()
    assert r"\textbackslash{}input\{x\}\$a\_b" in cutaway.cost(named(ODD_NAME)).latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is missing")
def test_latex_prints_the_table_and_a_name_as_it_is(tmp_path):
    cutaway.cost(named(ODD_NAME), SMALL, tokens=4, measure=True).save(tmp_path / "costs.tex")
    page = r"\documentclass{article}\pdfpagewidth=20in\begin{document}\input{costs}\end{document}"
    subprocess.run(
        ["pdflatex", "-halt-on-error", "-jobname=page", page], cwd=tmp_path, check=True, capture_output=True
    )
    text = "".join(PdfReader(tmp_path / "page.pdf").pages[0].extract_text().split())
    assert "Parameters224" in text and "input{x}$" in text and "#150%&" in text and '<d>|"e"--[f]*' in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokens": 1025}, "context=1025"),
        ({"tokens": 0}, "at least 1"),
        ({"source_tokens": 9}, "is 9, but only an encoder-decoder reads a source, unlike gpt2"),
        ({"batch": 1.5}, "whole number"),
        ({"precision": "int2"}, "exact, int8, int4"),
        ({"measure": True, "batch": 2}, "one sequence"),
    ],
)
def test_bad_options_are_refused_with_the_fix(options, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.cost("gpt2", **options)


def test_the_command_prints_a_line_of_json_for_each_model():
    gpt2, smol = json_lines("cost", "gpt2", "smollm2-135m-instruct", "--batch", 2, "--tokens", 32)
    assert {"parameters", "active_parameters", "prefill_flops", "decode_flops"} <= set(gpt2)
    assert gpt2["kv_cache_bytes"] == 2 * 32 * 12 * 2 * 768 * 4
    assert smol["weight_bytes"] == 2 * 134_515_008


def test_quantities_are_spelled_in_three_figures():
    assert [spell_bytes(count) for count in (999, 999_499, 999_500)] == ["999 B", "999 kB", "1 MB"]
    assert (spell_count(1_557_611_200), spell_flops(2.5e12), spell_seconds(0.0123)) == (
        "1.56B",
        "2.5 TFLOP",
        "12.3 ms",
    )


def test_a_loaded_model_is_described_as_its_name_is():
    model = cutaway.load("smollm2-135m-instruct")
    loaded, named = cutaway.cost(model, "smollm2-135m-instruct")
    assert loaded == named and loaded.stored_as == "bfloat16"
    assert cutaway.draw(model).text() == cutaway.draw("smollm2-135m-instruct").text()
    with pytest.raises(cutaway.CutawayError, match="Save the loaded model"):
        cutaway.diff(model, model, weights=True)


def test_a_loaded_model_is_counted_at_its_own_precision():
    name = "tiny-gpt:layers=1,vocab=99"
    loaded, named = cutaway.cost(cutaway.create(name, precision="int8"), name)
    assert (loaded.precision, named.precision) == ("int8", "exact")
    assert loaded.weight_bytes == named.weight_bytes_by_precision["int8"] < named.weight_bytes / 3
