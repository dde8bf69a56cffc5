"""Encoder-decoders on Multi30k: speed beside CTranslate2, the BLEU that int8 costs, and transformers' tokens.

python benchmarks/translation.py speed MULTI30K
python benchmarks/translation.py bleu MULTI30K
python benchmarks/translation.py tokens MULTI30K --articles wiki.test.raw

MULTI30K is a folder that holds test_2016_flickr.en.gz and test_2016_flickr.de.gz.
"""

import argparse
import gzip
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from machine import describe_machine

import cutaway

MODELS = ["google-t5/t5-small", "google/flan-t5-base"]
TASK = "translate English to German: "
MAX_TOKENS = 100

Translate = Callable[[list[str], int], list[str]]  # from sources and a number of beams


def sentences(folder: Path, language: str) -> list[str]:
    return gzip.decompress((folder / f"test_2016_flickr.{language}.gz").read_bytes()).decode().splitlines()


def ours(name: str, precision: str, threads: int) -> Translate:
    model = cutaway.load(name, "exact" if precision == "float32" else precision, threads=threads)
    return lambda sources, beams: [
        done.text for done in model.generate(sources, beams=beams, max_tokens=MAX_TOKENS)
    ]


def peer(name: str, precision: str, folder: Path, threads: int, workers: int) -> Translate:
    """CTranslate2, which can share a batch among workers, or each product among threads."""
    import ctranslate2
    from tokenizers import Tokenizer

    path = folder / f"{name.partition('/')[2]}-ctranslate2-{precision}"
    if not (path / "tokenizer.json").exists():
        converter = ctranslate2.converters.TransformersConverter(name, copy_files=["tokenizer.json"])
        converter.convert(str(path), quantization=precision, force=True)
    translator = ctranslate2.Translator(
        str(path), compute_type=precision, inter_threads=workers, intra_threads=threads // workers
    )
    tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))

    def translate(sources: list[str], beams: int) -> list[str]:
        results = translator.translate_batch(
            [tokenizer.encode(source).tokens for source in sources],
            beam_size=beams,
            max_decoding_length=MAX_TOKENS,
            max_batch_size=-(-len(sources) // workers),
        )
        return [tokenizer.decoder.decode(result.hypotheses[0]) for result in results]

    return translate


def timed(translate: Translate, batches: list[list[str]], beams: int) -> float:
    time.sleep(0.2)  # for the last engine's threads to stop spinning
    start = time.perf_counter()
    for batch in batches:
        translate(batch, beams)
    return (time.perf_counter() - start) / sum(map(len, batches))


def speed(arguments: argparse.Namespace) -> None:
    """From text to text. The peer's time is that of the faster of its two ways to use the threads."""
    sources, threads = [TASK + one for one in sentences(arguments.multi30k, "en")[:32]], arguments.threads
    print("| Model | Precision | Beams | At once | Cutaway, ms a sentence | CTranslate2 | Speed |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, precision in product(arguments.models, arguments.precisions):
        engines = [ours(name, precision, threads)]
        engines += [peer(name, precision, arguments.folder, threads, workers) for workers in (1, threads)]
        for translate in engines:
            translate(sources[:2], 4)
        for beams, size in product((1, 4), (1, 32)):
            batches = [[one] for one in sources[:6]] if size == 1 else [sources]
            racing = engines[:2] if size == 1 else engines  # one sentence keeps only one worker busy
            rounds = [[timed(one, batches, beams) for one in racing] for _ in range(arguments.rounds)]
            mine, *others = zip(*rounds, strict=True)
            theirs = min(others, key=statistics.median)
            ratio = statistics.median(other / own for own, other in zip(mine, theirs, strict=True))
            figures = " | ".join(f"{1000 * statistics.median(one):.1f}" for one in (mine, theirs))
            figures += f" | {ratio:.2f}×"
            print(f"| {name.partition('/')[2]} | {precision} | {beams} | {size} | {figures} |", flush=True)


def bleu(arguments: argparse.Namespace) -> None:
    import sacrebleu

    sources = [TASK + one for one in sentences(arguments.multi30k, "en")]
    references = [sentences(arguments.multi30k, "de")]
    print("| Model | Beams | BLEU, exact | BLEU, int8 | Change |\n|---|--:|--:|--:|--:|")
    for name in arguments.models:
        engines = [ours(name, precision, arguments.threads) for precision in ("float32", "int8")]
        for beams in (1, 4):
            exact, int8 = (sacrebleu.corpus_bleu(one(sources, beams), references).score for one in engines)
            figures = f"{exact:.2f} | {int8:.2f} | {int8 - exact:+.2f}"
            print(f"| {name.partition('/')[2]} | {beams} | {figures} |", flush=True)


def tokens(arguments: argparse.Namespace) -> None:
    """Counts the outputs that equal transformers', token for token."""
    import transformers

    def compare(name: str, texts: list[str], mine: dict[str, int], theirs: dict[str, int]) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        reference = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
        generate = partial(reference.generate, **theirs)
        expected = [
            generate(**tokenizer(text, return_tensors="pt", truncation=True, max_length=limit))[
                0, 1:
            ].tolist()
            for text in texts
            for limit in [cutaway.describe(name).context]
        ]
        done = cutaway.load(name, threads=arguments.threads).generate(texts, truncate=True, **mine)
        same = sum(one.token_ids == ids for one, ids in zip(done, expected, strict=True))
        print(
            f"| {name} | {mine or 'its own'} | {same} of {len(texts)} | {sum(map(len, expected)):,} |",
            flush=True,
        )

    print("| Model | Settings | Equal | Tokens |\n|---|---|--:|--:|")
    sources = [TASK + one for one in sentences(arguments.multi30k, "en")[:50]]
    for beams in (1, 4):
        compare(MODELS[0], sources, {"beams": beams}, {"num_beams": beams, "max_new_tokens": MAX_TOKENS})
    if arguments.articles:
        articles = re.split(r"\n = [^=].* = \n", arguments.articles.read_text(encoding="utf-8"))[1:4]
        compare("facebook/bart-large-cnn", articles, {}, {})
        compare("facebook/bart-large-cnn", articles, {"beams": 1}, {"num_beams": 1})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = {part.__name__: part for part in (speed, bleu, tokens)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("multi30k", type=Path)
    parser.add_argument(
        "--articles", type=Path, help="WikiText-2's test file, whose first three are summarised"
    )
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--precisions", nargs="+", default=["float32", "int8"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("build/peers"), help="for the converted models")
    given = parser.parse_args()
    print(describe_machine(given.threads), end="\n\n")
    parts[given.part](given)
