"""Cutaway's speed beside its peers', on the same tokens and threads, taking turns.

    python benchmarks/speed.py wiki.test.raw

Each engine has a process of its own, so that its idle threads and its memory are its own too.
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from engines import REPOSITORIES, Engine, convert, open_engine
from machine import describe_machine, peak_megabytes
from tokenizers import Tokenizer

Entrant = tuple[str, str]  # an engine and a precision

EXACT, INT8 = ("Cutaway", "exact"), ("Cutaway", "int8")
REFERENCE = ("transformers", "float32")
GGML = [("llama.cpp", "float32"), ("llama.cpp", "Q8_0")]
CT2 = [("CTranslate2", "float32"), ("CTranslate2", "int8")]
ONNX = ("ONNX Runtime", "float32")


@dataclass(frozen=True)
class Work:
    name: str
    model: str
    sequences: int
    prompt: int
    steps: int  # 0 asks for hidden states and 1 times the prompt; with more, the first is not timed
    peers: list[Entrant]


WORKS = [
    Work("GPT-2 decode", "gpt2", 1, 16, 65, [*GGML, *CT2, REFERENCE]),
    Work("GPT-2 decode after 896", "gpt2", 1, 896, 49, GGML),
    Work("GPT-2 decode, 8 at once", "gpt2", 8, 16, 33, [*GGML, *CT2]),
    Work("GPT-2 prefill of 512", "gpt2", 1, 512, 1, [*GGML, *CT2, ONNX, REFERENCE]),
    Work("BERT 1 × 16", "bert", 1, 16, 0, [*CT2, ONNX, REFERENCE]),
    Work("BERT 1 × 128", "bert", 1, 128, 0, [*CT2, ONNX, REFERENCE]),
    Work("BERT 8 × 128", "bert", 8, 128, 0, [*CT2, ONNX, REFERENCE]),
    Work("SmolLM2 decode", "smollm2", 1, 16, 33, [GGML[1], REFERENCE, ("transformers", "bfloat16")]),
]

_engine: Engine


def _open(*arguments: object) -> None:
    global _engine
    _engine = open_engine(*arguments)


def _logits(ids: list[int]) -> np.ndarray:
    return _engine.logits(ids)


def _hidden_one_by_one(batch: list[list[int]]) -> np.ndarray:
    return np.concatenate([_engine.hidden([ids]) for ids in batch])


def _tokens_a_second(work: Work, prompts: list[list[int]]) -> float:
    start = time.perf_counter()
    if work.steps == 0:
        repeats = max(1, 256 // (work.sequences * work.prompt))
        for _ in range(repeats):
            _engine.hidden(prompts)
        return repeats * work.sequences * work.prompt / (time.perf_counter() - start)
    times = _engine.generate(prompts, work.steps)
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


def is_rounded(entrant: Entrant) -> bool:
    return entrant[1] in ("int8", "Q8_0")


def race(work: Work, workers: dict[Entrant, ProcessPoolExecutor], text: str, rounds: int) -> None:
    prompts = _prompts(work.model, text, work.sequences, work.prompt)
    speeds: dict[Entrant, list[float]] = {entrant: [] for entrant in (EXACT, INT8, *work.peers)}
    for turn in range(rounds + 1):  # the first warms up
        for entrant in list(speeds)[:: 1 if turn % 2 else -1]:
            time.sleep(0.1)  # for the last engine's threads to stop spinning
            speeds[entrant].append(workers[entrant].submit(_tokens_a_second, work, prompts).result())
    for entrant, own in speeds.items():
        ours = speeds[INT8 if is_rounded(entrant) else EXACT]
        ratio = statistics.median(mine / theirs for mine, theirs in zip(ours[1:], own[1:], strict=True))
        beside = f"{ratio:.2f}×" if entrant in work.peers else ""
        print(
            f"| {work.name} | {' '.join(entrant)} | {statistics.median(own[1:]):,.0f} | {beside} |",
            flush=True,
        )


def fidelity(model: str, workers: dict[Entrant, ProcessPoolExecutor], entrant: Entrant, text: str) -> str:
    """Against transformers in float32."""
    if model == "bert":
        batch = _prompts(model, text, 32, 128)
        truth, own = (workers[who].submit(_hidden_one_by_one, batch).result() for who in (REFERENCE, entrant))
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
    print("\n| Work | Engine | Tokens a second | Cutaway's speed, at the same precision |\n|---|---|--:|--:|")
    summary = []
    for model in dict.fromkeys(work.model for work in chosen):
        works = [work for work in chosen if work.model == model]
        entrants = dict.fromkeys([EXACT, INT8, *(peer for work in works for peer in work.peers), REFERENCE])
        with _process() as converter:
            for name, precision in entrants:
                converter.submit(convert, name, model, precision, options.folder).result()
        workers = {entrant: _process() for entrant in entrants}
        for (name, precision), worker in workers.items():
            worker.submit(_open, name, model, precision, options.folder, options.threads).result()
        for work in works:
            race(work, workers, text, options.rounds)
        peaks = {entrant: worker.submit(peak_megabytes).result() for entrant, worker in workers.items()}
        for entrant in entrants:
            kept = "" if entrant == REFERENCE else fidelity(model, workers, entrant, text)
            summary.append(f"| {model} | {' '.join(entrant)} | {peaks[entrant]:,.0f} | {kept} |")
        for worker in workers.values():
            worker.shutdown()
    print("\n| Model | Engine | Peak MB | Fidelity |\n|---|---|--:|---|", *summary, sep="\n")


if __name__ == "__main__":
    main()
