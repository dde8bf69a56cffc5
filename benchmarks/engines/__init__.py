"""Cutaway and its peers behind one interface. Each module imports only its own library."""

from importlib import import_module
from pathlib import Path
from typing import Protocol

import numpy as np

REPOSITORIES = {
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
_MODULES = {
    "Cutaway": "ours",
    "Cutaway drafting": "ours",
    "OpenVINO": "ov",
    "llama.cpp": "llamacpp",
    "CTranslate2": "ct2",
    "ONNX Runtime": "ort",
    "transformers": "reference",
}


# llama.cpp's own defaults. Greedy text soon repeats itself, which would flatter a draft.
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95}


class Engine(Protocol):
    def sample(self, prompt: list[int], count: int, seed: int) -> list[float]:
        """The same as `generate` for one prompt, with SAMPLING. Only Cutaway and llama.cpp have it."""

    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        """Greedy decoding from an empty cache. Returns the clock's time after each of `count` steps."""

    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        """An encoder's last hidden states."""

    def logits(self, ids: list[int]) -> np.ndarray:
        """A decoder's logits for every token."""


def convert(name: str, model: str, precision: str, folder: Path) -> None:
    """Write the engine's own copy of a model into `folder`, if it needs one and has none."""
    module = import_module(f"engines.{_MODULES[name]}")
    if hasattr(module, "convert"):
        module.convert(model, precision, folder)


def open_engine(name: str, model: str, precision: str, folder: Path, threads: int) -> Engine:
    options = {"draft": "auto"} if name == "Cutaway drafting" else {}
    return import_module(f"engines.{_MODULES[name]}").Engine(model, precision, folder, threads, **options)
