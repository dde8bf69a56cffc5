"""Cutaway's speed beside its peers', on the same tokens and threads, taking turns.

    python benchmarks/speed.py wiki.test.raw

Each engine has a process of its own, so that its idle threads and its memory are its own too.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path

import numpy as np
from engines import REPOSITORIES, Engine, convert, open_engine
from limits import Amounts, Limits
from machine import describe_machine, peak_megabytes
from tokenizers import Tokenizer

Entrant = tuple[str, str]  # an engine and a precision

EXACT, INT8, INT4 = (("Cutaway", precision) for precision in ("exact", "int8", "int4"))  # with draft="none"
DRAFTING = [("Cutaway drafting", precision) for precision in ("exact", "int8", "int4")]  # as by default
REFERENCE = ("transformers", "float32")
F32, F16, Q8, Q4 = (("llama.cpp", precision) for precision in ("float32", "F16", "Q8_0", "Q4_0"))
CT2 = [("CTranslate2", "float32"), ("CTranslate2", "int8")]
ENCODERS = [
    *CT2,
    ("OpenVINO", "float32"),
    ("OpenVINO", "int8"),
    ONNX := ("ONNX Runtime", "float32"),
    REFERENCE,
]
_BITS = {"int8": 8, "Q8_0": 8, "int4": 4, "Q4_0": 4}


@dataclass(frozen=True)
class Work:
    name: str
    model: str
    sequences: int
    prompt: int
    steps: int  # 0 asks for hidden states and 1 times the prompt; with more, the first is not timed
    peers: list[Entrant]
    ours: tuple[Entrant, ...] = (EXACT, INT8)  # a peer is compared with the first that has its precision
    sampled: bool = False

    @property
    def tokens_a_step(self) -> int:
        return self.sequences * (self.prompt if self.steps <= 1 else 1)

    def needs(self, precision: str) -> Amounts:
        """What Cutaway must read and multiply in a timed step: the matrices, and attention."""
        import cutaway

        model, rows = cutaway.describe(REPOSITORIES[self.model]).recipe, self.tokens_a_step
        queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
        qkv = model.width * (queries + 2 * keys)
        block = qkv + model.width * (queries + (2 + model.gated) * model.ffn_width)
        head = model.vocab * model.width if self.steps else 0
        weights, cached = model.layers * block + head, 0.0
        if self.steps == 0:
            linear, attention = rows * weights, rows * model.layers * 2 * self.prompt * queries
        elif self.steps == 1:  # only the last token goes on from the last block's keys and values
            linear = rows * ((model.layers - 1) * block + qkv) + self.sequences * (block - qkv + head)
            attention = rows * (model.layers - 1) * self.prompt * queries
        else:
            seen = rows * model.layers * (self.prompt + self.steps / 2)
            linear, attention, cached = rows * weights, seen * 2 * queries, seen * 2 * keys * 4
        if precision != "exact":
            blocks = (weights - head) * (1 if precision == "int8" else 34 / 64)
            return Amounts(blocks + head + cached / 2, attention, linear)
        stored = 2 if "smollm2" in self.model else 4  # bytes
        return Amounts(weights * stored + cached, attention + linear, 0)


WORKS = [
    Work("GPT-2 sampled", "gpt2", 1, 16, 97, [F32, Q8], (*DRAFTING[:2], EXACT, INT8), sampled=True),
    Work("GPT-2 decode", "gpt2", 1, 16, 49, [F32, Q8, *CT2, REFERENCE]),
    Work("GPT-2 decode after 896", "gpt2", 1, 896, 33, [F32, Q8]),
    Work("GPT-2 decode, 8 at once", "gpt2", 8, 16, 25, [F32, Q8, *CT2]),
    Work("GPT-2 prefill of 512", "gpt2", 1, 512, 1, [F32, Q8, *CT2, ONNX, REFERENCE]),
    Work("BERT 1 × 16", "bert", 1, 16, 0, ENCODERS),
    Work("BERT 1 × 128", "bert", 1, 128, 0, ENCODERS),
    Work("BERT 1 × 512", "bert", 1, 512, 0, ENCODERS),
    Work("BERT 8 × 128", "bert", 8, 128, 0, ENCODERS),
    Work(
        "SmolLM2 sampled", "smollm2", 1, 16, 97, [F16, Q8, Q4], (*DRAFTING, EXACT, INT8, INT4), sampled=True
    ),
    Work("SmolLM2 decode", "smollm2", 1, 16, 25, [F16, Q8, Q4, REFERENCE], (EXACT, INT8, INT4)),
    Work("SmolLM2 decode after 2,048", "smollm2", 1, 2048, 49, [Q8], (INT8,)),
    Work("SmolLM2-360M decode", "smollm2-360m", 1, 16, 33, [Q8, Q4], (INT8, INT4)),
]

_engine: Engine


def _open(*arguments: object) -> None:
    global _engine
    _engine = open_engine(*arguments)


def _logits(ids: list[int]) -> np.ndarray:
    return _engine.logits(ids)


def _weight_bytes() -> int | None:
    return getattr(_engine, "weight_bytes", None)


def _instruction_set() -> str:
    return _engine.model._backend.instruction_set


def _hidden_one_by_one(batch: list[list[int]]) -> np.ndarray:
    return np.concatenate([_engine.hidden([ids]) for ids in batch])


def _tokens_a_second(work: Work, prompts: list[list[int]], seed: int) -> float:
    start = time.perf_counter()
    if work.steps == 0:
        repeats = max(1, 256 // (work.sequences * work.prompt))
        for _ in range(repeats):
            _engine.hidden(prompts)
        return repeats * work.sequences * work.prompt / (time.perf_counter() - start)
    times = (
        _engine.sample(prompts[0], work.steps, seed)
        if work.sampled
        else _engine.generate(prompts, work.steps)
    )
    assert len(times) == work.steps
    if work.steps == 1:
        return work.sequences * work.prompt / (times[0] - start)
    return work.sequences * (work.steps - 1) / (times[-1] - times[0])


def _process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@cache
def _token_ids(model: str, text: str) -> list[int]:
    return Tokenizer.from_pretrained(REPOSITORIES[model]).encode(text, add_special_tokens=False).ids


def _prompts(model: str, text: str, sequences: int, length: int) -> list[list[int]]:
    rows = [_token_ids(model, text)[index * length : (index + 1) * length] for index in range(sequences)]
    return [[101, *row[:-2], 102] for row in rows] if model == "bert" else rows  # [CLS] and [SEP]


def race(
    work: Work, workers: dict[Entrant, ProcessPoolExecutor], text: str, rounds: int, limits: Limits | None
) -> list[Amounts]:
    """Prints a row for each entrant. Returns the machine's rates in each round."""
    prompts = _prompts(work.model, text, work.sequences, work.prompt)
    speeds: dict[Entrant, list[float]] = {entrant: [] for entrant in (*work.ours, *work.peers)}
    rates = []
    for turn in range(rounds + 1):  # the first warms up
        for entrant in list(speeds)[:: 1 if turn % 2 else -1]:
            time.sleep(0.1)  # for the last engine's threads to stop spinning
            speeds[entrant].append(workers[entrant].submit(_tokens_a_second, work, prompts, turn).result())
            if limits and turn and entrant == work.ours[-1]:  # beside Cutaway's turns
                time.sleep(0.02)
                rates.append(limits.rates())
    for entrant, own in speeds.items():
        ours = speeds[next(one for one in work.ours if _BITS.get(one[1]) == _BITS.get(entrant[1]))]
        ratio = statistics.median(mine / theirs for mine, theirs in zip(ours[1:], own[1:], strict=True))
        beside = "" if own is ours else f"{ratio:.2f}×"
        share = share_of_limit(work, entrant[1], own[1:], rates) if rates and entrant[0] == "Cutaway" else ""
        print(
            f"| {work.name} | {' '.join(entrant)} | {statistics.median(own[1:]):,.0f} | {beside} | {share} |",
            flush=True,
        )
    return rates


def share_of_limit(work: Work, precision: str, speeds: list[float], rates: list[Amounts]) -> str:
    needs = work.needs(precision)
    seconds, kinds = zip(*(needs.least_seconds(rate) for rate in rates), strict=True)
    shares = [speed * least / work.tokens_a_step for speed, least in zip(speeds, seconds, strict=True)]
    return f"{statistics.median(shares):.0%} of {statistics.mode(kinds)}"


def describe_rates(rates: list[Amounts]) -> str:
    reads, floats, wholes = (
        f"{statistics.median(column):.0f} ({min(column):.0f} to {max(column):.0f})"
        for column in np.array([astuple(rate) for rate in rates]).T / 1e9
    )
    return f"Limits, in billions a second: {reads} bytes, {floats} float32 products, {wholes} int8 products"


@cache
def _passages(worker: ProcessPoolExecutor, text: str) -> np.ndarray:
    return worker.submit(_hidden_one_by_one, _prompts("bert", text, 32, 128)).result()


def fidelity(model: str, workers: dict[Entrant, ProcessPoolExecutor], entrant: Entrant, text: str) -> str:
    """Against transformers in float32."""
    if model == "bert":
        truth, own = (_passages(workers[who], text) for who in (REFERENCE, entrant))
        cosines = (truth * own).sum(2) / np.linalg.norm(truth, axis=2) / np.linalg.norm(own, axis=2)
        return (
            f"first passage: cosine {cosines[0].mean():.5f}, worst {cosines[0].min():.4f}; all 32: "
            f"{cosines.mean():.5f}, worst {cosines.min():.4f}, {(cosines < 0.99).sum()} tokens under 0.99"
        )
    if entrant == ONNX:
        return ""
    (ids,) = _prompts(model, text, 1, 384)
    logits = (workers[who].submit(_logits, ids).result().astype(float) for who in (REFERENCE, entrant))
    truth, own = (rows - np.logaddexp.reduce(rows, axis=1, keepdims=True) for rows in logits)
    divergence = abs((np.exp(truth) * (truth - own)).sum(1).mean())
    return f"KL {divergence:.4f}, same top token {(truth.argmax(1) == own.argmax(1)).mean():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="English text, such as WikiText-2's wiki.test.raw")
    parser.add_argument("--only", action="append", help="run the works whose names contain this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--folder", type=Path, default=Path("build/peers"), help="for the peers' converted models"
    )
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    text = options.text.read_text(encoding="utf-8")[:20_000]
    chosen = [work for work in WORKS if any(part in work.name for part in options.only or [""])]

    print(describe_machine(options.threads))
    print(
        "\n| Work | Engine | Tokens a second | Cutaway's speed, at the same precision | Share of the limit |"
    )
    print("|---|---|--:|--:|--:|")
    summary, rates = [], []
    for model in dict.fromkeys(work.model for work in chosen):
        works = [work for work in chosen if work.model == model]
        entrants = dict.fromkeys([*(one for work in works for one in (*work.ours, *work.peers)), REFERENCE])
        with _process() as converter:
            for name, precision in entrants:
                converter.submit(convert, name, model, precision, options.folder).result()
        workers = {entrant: _process() for entrant in entrants}
        for (name, precision), worker in workers.items():
            worker.submit(_open, name, model, precision, options.folder, options.threads).result()
        has_limits = workers[works[0].ours[0]].submit(_instruction_set).result() == "avx2"
        limits = Limits(options.folder, options.threads) if has_limits else None
        for work in works:
            rates += race(work, workers, text, options.rounds, limits)
        peaks = {entrant: worker.submit(peak_megabytes).result() for entrant, worker in workers.items()}
        for entrant in entrants:
            kept = "" if entrant in (REFERENCE, *DRAFTING) else fidelity(model, workers, entrant, text)
            size = workers[entrant].submit(_weight_bytes).result()
            figures = f"{f'{size / 1e6:,.1f}' if size else ''} | {peaks[entrant]:,.0f} | {kept}"
            summary.append(f"| {model} | {' '.join(entrant)} | {figures} |")
        for worker in workers.values():
            worker.shutdown()
    print(
        "\n| Model | Engine | Weights, MB | Peak MB | Fidelity |\n|---|---|--:|--:|---|", *summary, sep="\n"
    )
    if rates:
        print(f"\n{describe_rates(rates)}")


if __name__ == "__main__":
    main()
