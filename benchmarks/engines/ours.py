"""Cutaway's native engine."""

import time
from pathlib import Path

import numpy as np

import cutaway
from cutaway.backends.protocol import Span
from engines import REPOSITORIES, SAMPLING


def convert(model: str, precision: str, folder: Path) -> None:
    cutaway.load(REPOSITORIES[model], precision)  # fills the weight cache


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int, draft: str = "none") -> None:
        self.model = cutaway.load(REPOSITORIES[model], precision, threads=threads, draft=draft)
        self.weight_bytes = self.model._backend.packing.size

    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        return self._times(prompts, max_tokens=count, temperature=0)

    def sample(self, prompt: list[int], count: int, seed: int) -> list[float]:
        return self._times([prompt], max_tokens=count, seed=seed, **SAMPLING)

    def _times(self, prompts: list[list[int]], **options: float) -> list[float]:
        """The public scheduler does all of the work that `generate` does, text included."""
        scheduler, times = self.model.scheduler(), []
        generations = [scheduler.prepare(prompt, ignore_eos=True, **options) for prompt in prompts]
        for generation in generations:
            scheduler.add(generation)
        while scheduler.running:
            scheduler.step()
            times += [time.perf_counter()] * (len(generations[-1].token_ids) - len(times))
        return times

    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        path = self.model.architecture.hidden_path
        return np.stack(
            [values[path] for values in self.model._backend.run([Span(ids) for ids in batch], [path])]
        )

    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model.logits(ids)
