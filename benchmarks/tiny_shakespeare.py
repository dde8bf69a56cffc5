"""The time that a whole process takes to train to nanoGPT's held-out loss, against nanoGPT's own CPU run.

python benchmarks/tiny_shakespeare.py path/to/nanoGPT tinyshakespeare.txt

nanoGPT runs the CPU command of its README, and its prepare.py is not timed. Cutaway trains a model of the
same size with its default settings, and its time includes tokenising the text:

    cutaway train tiny-gpt:context=64 tinyshakespeare.txt --tokenizer char --steps 175 -o run

Both saved models are then scored on the whole of the text's last tenth, in the same windows. If Cutaway's
loss is the higher, the benchmark fails.
"""

import argparse
import compileall
import os
import pickle
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from machine import describe_machine

import cutaway

THREADS, CONTEXT, STEPS = 2, 64, 175
NANOGPT = (
    "train.py config/train_shakespeare_char.py --device=cpu --compile=False --eval_iters=20 --log_interval=1 "
    "--block_size=64 --batch_size=12 --n_layer=4 --n_head=4 --n_embd=128 --max_iters=2000 "
    "--lr_decay_iters=2000 --dropout=0.0"
)
DATA = "data/shakespeare_char"
CUTAWAY = f"-m cutaway train tiny-gpt:context=64 {DATA}/input.txt --tokenizer char"


def seconds_of(arguments: str, folder: Path) -> float:
    """Runs Python with these arguments."""
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments.split()], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"python {arguments} failed:\n{done.stderr}")
    return time.perf_counter() - start


@torch.no_grad()
def held_out_loss(logits_of: Callable[[torch.Tensor], torch.Tensor], ids: list[int]) -> float:
    windows = torch.tensor(ids).unfold(0, CONTEXT + 1, CONTEXT)
    losses = [
        torch.nn.functional.cross_entropy(logits_of(batch[:, :-1]).mT, batch[:, 1:], reduction="none")
        for batch in windows.split(32)
    ]
    return float(torch.cat(losses).mean())


def nanogpt_loss(folder: Path, text: str) -> float:
    source = runpy.run_path(str(folder / "model.py"))
    saved = torch.load(folder / "out-shakespeare-char/ckpt.pt")
    model = source["GPT"](source["GPTConfig"](**saved["model_args"])).eval()
    model.load_state_dict(saved["model"])
    ids = pickle.loads((folder / DATA / "meta.pkl").read_bytes())["stoi"]
    # Without targets, it would give only the last token's logits.
    return held_out_loss(lambda x: model(x, x.contiguous())[0], [ids[character] for character in text])


def cutaway_loss(run: Path, text: str) -> float:
    model = cutaway.load(run, backend="torch")
    ids = model.tokenize(text)
    assert len(ids) == len(text)
    return held_out_loss(model.module, ids)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nanogpt", type=Path, help="a checkout of karpathy/nanoGPT, which is left as it is")
    parser.add_argument("text", type=Path)
    parser.add_argument("--rounds", type=int, default=1, help="each gives Cutaway another seed")
    parser.add_argument("--steps", type=int, default=STEPS, help="Cutaway's")
    arguments = parser.parse_args()
    text = arguments.text.read_text(encoding="utf-8")
    held_out = text[int(0.9 * len(text)) :]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    os.environ["OMP_NUM_THREADS"] = str(THREADS)
    compileall.compile_dir(Path(cutaway.__file__).parent, quiet=1)  # as pip does when it installs
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(arguments.nanogpt, Path(scratch, "nanoGPT"))
        shutil.copyfile(arguments.text, folder / DATA / "input.txt")
        seconds_of(f"{DATA}/prepare.py", folder)
        for seed in range(arguments.rounds):
            theirs = seconds_of(NANOGPT, folder)
            ours = seconds_of(f"{CUTAWAY} --steps {arguments.steps} --seed {seed} -o run-{seed}", folder)
            losses = nanogpt_loss(folder, held_out), cutaway_loss(folder / f"run-{seed}", held_out)
            rows.append((theirs, ours, *losses))
    print(describe_machine(THREADS), end="\n\n")
    print("| nanoGPT, seconds | Its loss | Cutaway, seconds | Its loss | Speed |\n|--:|--:|--:|--:|--:|")
    for theirs, ours, their_loss, our_loss in rows:
        print(f"| {theirs:.1f} | {their_loss:.4f} | {ours:.1f} | {our_loss:.4f} | {theirs / ours:.2f}× |")
    if any(our_loss > their_loss for *_, their_loss, our_loss in rows):
        sys.exit(f"Cutaway did not reach nanoGPT's loss in {arguments.steps} steps. Raise --steps.")
    print(f"\nMedian speed: {statistics.median(theirs / ours for theirs, ours, *_ in rows):.2f}×")


if __name__ == "__main__":
    main()
