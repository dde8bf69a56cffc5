"""Trains tiny-transformer on Multi30k, English to German, with default settings, and scores it.

python benchmarks/translation_training.py MULTI30K OUTPUT

MULTI30K is a folder that holds train, val and test_2016_flickr, each as .en.gz and .de.gz. The commands are
those of docs/translating-tutorial.md. The unpacked files and the run, en-de, are left in the folder OUTPUT.
"""

import argparse
import gzip
import subprocess
import sys
import time
from pathlib import Path

from machine import describe_machine
from sacrebleu import BLEU

import cutaway
from cutaway.backends.threads import available_threads

TRAIN = "train tiny-transformer train.en --target train.de --validation val.en --validation-target val.de"
TEST = "test_2016_flickr"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("multi30k", type=Path)
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    for name in (f"{part}.{language}" for part in ("train", "val", TEST) for language in ("en", "de")):
        (folder / name).write_bytes(gzip.decompress((arguments.multi30k / f"{name}.gz").read_bytes()))
    print(describe_machine(available_threads()), flush=True)

    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "cutaway", *TRAIN.split(), "-o", "en-de"], cwd=folder, check=True)
    print(f"Training took {(time.perf_counter() - start) / 60:.1f} minutes.")

    model, bleu = cutaway.load(folder / "en-de"), BLEU()
    sources, references = (
        (folder / f"{TEST}.{language}").read_text(encoding="utf-8").splitlines() for language in ("en", "de")
    )
    for name, beams in (("greedy", 1), ("four beams", 4)):
        translations = [done.text for done in model.generate(sources, beams=beams)]
        print(f"{TEST}, {name}: {bleu.corpus_score(translations, [references])}")
    print(bleu.get_signature())


if __name__ == "__main__":
    main()
