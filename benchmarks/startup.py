"""Time from process start to the first token, and peak memory, with the model already on disk.

python benchmarks/startup.py

Each program reads GPT-2 and its tokenizer, prints the prompt, and then prints the likeliest next token.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from machine import describe_machine, run_measured

# Offline, so that transformers is not charged for asking huggingface.co whether the model has changed.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_PROMPT = "The transformer is"
TRANSFORMERS = f"""
import torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
model = transformers.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")
with torch.inference_mode():
    logits = model(**tokenizer({_PROMPT!r}, return_tensors="pt")).logits
print({_PROMPT!r} + tokenizer.decode(logits[0, -1].argmax()), flush=True)
"""
LLAMA_CPP = f"""
import sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, verbose=False)
print({_PROMPT!r} + model({_PROMPT!r}, max_tokens=1, temperature=0)["choices"][0]["text"], flush=True)
"""
# In a process of its own, since a child's peak memory starts at its parent's.
_CONVERT = """
import sys, pathlib
from engines import gguf_file, llamacpp
folder = pathlib.Path(sys.argv[1])
gguf_file.write_gguf("gpt2", folder / "gpt2-float32.gguf", with_tokenizer=True)
llamacpp.convert("gpt2", "Q8_0", folder)
"""
CUTAWAY = [sys.executable, "-m", "cutaway"]
PEERS = {"Cutaway exact": "llama-cpp-python float32", "Cutaway int8": "llama-cpp-python Q8_0"}


def time_first_tokens(folder: Path, rounds: int) -> None:
    subprocess.run([sys.executable, "-c", _CONVERT, folder], cwd=Path(__file__).parent, check=True)
    ours = [*CUTAWAY, "generate", "gpt2", _PROMPT, "--max-tokens=1", "--temperature=0", "--threads=2"]
    commands = {
        "Cutaway exact": [*ours, "--precision", "exact"],
        "llama-cpp-python float32": [sys.executable, "-c", LLAMA_CPP, f"{folder}/gpt2-float32.gguf"],
        "Cutaway int8": [*ours, "--precision", "int8"],
        "llama-cpp-python Q8_0": [sys.executable, "-c", LLAMA_CPP, f"{folder}/gpt2-Q8_0.gguf"],
        "transformers": [sys.executable, "-c", TRANSFORMERS],
    }
    # Every program gets bytecode, as after pip install, even where this machine would write none.
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    for name, command in commands.items():  # downloads, and fills the caches
        print(f"{name}: {subprocess.check_output(command, env=os.environ | bytecode, text=True).strip()}")
    runs = [
        {name: run_measured(command, OFFLINE | bytecode, len(_PROMPT)) for name, command in commands.items()}
        for _ in range(rounds)
    ]

    def speed(name: str, peer: str | None) -> str:
        return f"{statistics.median(run[peer][0] / run[name][0] for run in runs):.2f}×" if peer else ""

    print(
        "\n| GPT-2 | Seconds to the first token | Against llama-cpp-python | Against transformers | Peak MB |"
    )
    print("|---|--:|--:|--:|--:|")
    for name in commands:
        seconds, peak = statistics.median(run[name][0] for run in runs), max(run[name][2] for run in runs)
        speeds = f"{speed(name, PEERS.get(name))} | {speed(name, 'transformers')}"
        print(f"| {name} | {seconds:.3f} | {speeds} | {peak:,.0f} |")


def measure_memory() -> None:
    print("\n| Second start | Weights, MB | Peak MB |\n|---|--:|--:|")
    generate = ["generate", "gpt2", _PROMPT, "--max-tokens", "200", "--seed", "0", "--draft"]
    fill = ["fill", "bert-base-uncased", "The capital of France is [MASK]."]
    jobs = [([*generate, "auto"], "exact")]
    jobs += [(job, one) for job in ([*generate, "none"], fill) for one in ("exact", "int8", "int4")]
    for job, precision in jobs:
        cost = subprocess.check_output([*CUTAWAY, "cost", job[1], "--json", "--precision", precision])
        peaks = [run_measured([*CUTAWAY, *job, "--precision", precision])[2] for _ in range(2)]
        name = f"{job[0]} {job[1]}, {precision}" + (", drafting" if job[-1] == "auto" else "")
        print(f"| {name} | {json.loads(cost)['weight_bytes'] / 1e6:,.0f} | {peaks[1]:,.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print(describe_machine(2), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        time_first_tokens(Path(folder), rounds)
    measure_memory()


if __name__ == "__main__":
    main()
