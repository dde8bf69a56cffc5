"""Published figures, measured again with Cutaway in exact and in int8.

python benchmarks/figures.py wikitext wiki.test.raw
python benchmarks/figures.py sst2 dev.tsv
python benchmarks/figures.py stsb stsb-en-test.csv
python benchmarks/figures.py blimp anaphor_gender_agreement.jsonl
"""

import argparse
import csv
import json
import math
from pathlib import Path

import cutaway


def wikitext(path: Path, precision: str, threads: int | None) -> str:
    if precision == "transformers":
        return _plain_loop(path, threads)
    result = cutaway.load("gpt2", precision, threads=threads).perplexity(path, stride=1024, bos=False)
    return f"perplexity {result.perplexity:.4f} over {result.scored_tokens:,} tokens"


def _plain_loop(path: Path, threads: int | None) -> str:
    """The same windows in transformers: 1,024 inputs each, and the last one moved back to be as long."""
    import torch
    import transformers

    torch.set_num_threads(threads or torch.get_num_threads())
    model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2", dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    ids = torch.tensor(tokenizer(path.read_text(encoding="utf-8"), verbose=False).input_ids)
    loss = 0.0
    with torch.inference_mode():
        for start in range(1, len(ids), 1024):
            end = min(start + 1024, len(ids))
            logits = model(ids[None, max(0, end - 1025) : end - 1], use_cache=False).logits[0, start - end :]
            loss += torch.nn.functional.cross_entropy(logits, ids[start:end], reduction="sum").item()
    return f"perplexity {math.exp(loss / (len(ids) - 1)):.4f} over {len(ids) - 1:,} tokens"


def sst2(path: Path, precision: str, threads: int | None) -> str:
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    model = cutaway.load(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", precision, threads=threads
    )
    results = model.classify(row["sentence"] for row in rows)
    right = sum(
        (one.label == "POSITIVE") == (row["label"] == "1") for one, row in zip(results, rows, strict=True)
    )
    return f"{right} of {len(rows)}"


def stsb(path: Path, precision: str, threads: int | None) -> str:
    from scipy.stats import spearmanr

    with path.open(encoding="utf-8", newline="") as file:
        firsts, seconds, scores = zip(*csv.reader(file), strict=True)
    model = cutaway.load("sentence-transformers/all-MiniLM-L6-v2", precision, threads=threads)
    cosines = (model.embed(firsts) * model.embed(seconds)).sum(1)  # the model normalises its vectors
    return f"Spearman {spearmanr(cosines, list(map(float, scores))).statistic:.4f}"


def blimp(path: Path, precision: str, threads: int | None) -> str:
    pairs = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    model = cutaway.load("bert-base-cased", precision, threads=threads)
    found = []
    for name, within_word in (("plain", False), ("within-word", True)):
        good, bad = (
            model.score([pair[key] for pair in pairs], within_word=within_word)
            for key in ("sentence_good", "sentence_bad")
        )
        right = sum(one.log_prob > other.log_prob for one, other in zip(good, bad, strict=True))
        found.append(f"{name} {right / len(pairs):.3f}")
    return ", ".join(found)


def main() -> None:
    figures = {figure.__name__: figure for figure in (wikitext, sst2, stsb, blimp)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figure", choices=figures)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--only", choices=["exact", "int8", "transformers"], help="transformers is for wikitext"
    )
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    every = ["exact", "int8", *["transformers"] * (options.figure == "wikitext")]
    for precision in [options.only] if options.only else every:
        found = figures[options.figure](options.data, precision, options.threads)
        print(f"{options.figure}, {precision}: {found}", flush=True)


if __name__ == "__main__":
    main()
