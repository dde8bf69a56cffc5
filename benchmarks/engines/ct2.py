"""CTranslate2."""

import time
from pathlib import Path

import ctranslate2
import numpy as np
from tokenizers import Tokenizer

from engines import REPOSITORIES


def convert(model: str, precision: str, folder: Path) -> None:
    target = folder / f"{model}-ctranslate2-{precision}"
    if not (target / "tokenizer.json").exists():
        converter = ctranslate2.converters.TransformersConverter(
            REPOSITORIES[model], copy_files=["tokenizer.json"]
        )
        converter.convert(str(target), quantization=precision, force=True)


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int) -> None:
        path = folder / f"{model}-ctranslate2-{precision}"
        kind = ctranslate2.Encoder if model == "bert" else ctranslate2.Generator
        self.model = kind(str(path), compute_type=precision, intra_threads=threads)
        self.tokenizer = Tokenizer.from_file(str(path / "tokenizer.json"))

    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        times = {}

        def clock(step: ctranslate2.GenerationStepResult) -> bool:
            times[step.step] = time.perf_counter()
            return False

        tokens = [[self.tokenizer.id_to_token(token) for token in prompt] for prompt in prompts]
        self.model.generate_batch(
            tokens, min_length=count, max_length=count, include_prompt_in_result=False, callback=clock
        )
        return list(times.values())

    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        return np.array(self.model.forward_batch(batch).last_hidden_state)

    def logits(self, ids: list[int]) -> np.ndarray:
        return np.array(self.model.forward_batch([ids]))[0]
