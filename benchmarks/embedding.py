"""Embedding speed beside sentence-transformers, and the command's memory as its input grows.

python benchmarks/embedding.py stsb-en-test.csv
"""

import argparse
import csv
import statistics
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from machine import describe_machine, run_measured

import cutaway

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def speed(texts: list[str], rounds: int, threads: int) -> None:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    peer = SentenceTransformer(MODEL, device="cpu")
    engines = {
        f"sentence-transformers, batches of {size}": lambda texts, size=size: peer.encode(
            texts, batch_size=size
        )
        for size in (32, 128)
    }
    peers = list(engines)
    engines |= {
        f"Cutaway {name}": cutaway.load(MODEL, name, threads=threads).embed for name in ("exact", "int8")
    }
    seconds, vectors = {name: [] for name in engines}, {}
    for embed in engines.values():
        embed(texts[:200])
    for _ in range(rounds):
        for name, embed in engines.items():
            time.sleep(0.3)  # for the last engine's threads to stop spinning
            start = time.perf_counter()
            vectors[name] = embed(texts)
            seconds[name].append(time.perf_counter() - start)
    best = min(peers, key=lambda name: statistics.median(seconds[name]))
    print("\n| Engine | Texts a second | Speed | Lowest cosine to the peer |\n|---|--:|--:|--:|")
    for name, own in seconds.items():
        ratio = statistics.median(theirs / mine for theirs, mine in zip(seconds[best], own, strict=True))
        cosine = (vectors[name] * vectors[best]).sum(1).min()
        print(
            f"| {name} | {len(texts) / statistics.median(own):,.0f} | {ratio:.2f}× | {cosine:.5f} |",
            flush=True,
        )


def memory(texts: list[str]) -> None:
    print("\n| Lines | Seconds | Peak MB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for count in (10_000, 100_000):
            lines = Path(folder, "lines.txt")
            with lines.open("w", encoding="utf-8") as file:
                file.writelines(f"{text}\n" for text in islice(cycle(texts), count))
            command = [
                "embed",
                MODEL,
                "--precision",
                "int8",
                "--input",
                str(lines),
                "-o",
                f"{folder}/vectors.npy",
            ]
            _, seconds, peak = run_measured([sys.executable, "-m", "cutaway", *command])
            print(f"| {count:,} | {seconds:.0f} | {peak:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="STS-B as CSV: two sentences and a score, with no header")
    parser.add_argument("--only", choices=["speed", "memory"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    with options.data.open(encoding="utf-8", newline="") as file:
        texts = [text for row in csv.reader(file) for text in row[:2]]
    print(describe_machine(options.threads))
    if options.only != "speed":  # first: a child's peak would count a large parent's memory too
        memory(texts)
    if options.only != "memory":
        speed(texts, options.rounds, options.threads)


if __name__ == "__main__":
    main()
