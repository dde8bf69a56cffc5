"""transformers on PyTorch, driven by a bare loop, which is faster than its own `generate`."""

import time
from pathlib import Path

import numpy as np
import torch
import transformers

from engines import REPOSITORIES


def pretrained(model: str, precision: str = "float32") -> torch.nn.Module:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"dtype": getattr(torch, precision)}
    if model == "bert":
        return transformers.AutoModel.from_pretrained(REPOSITORIES[model], add_pooling_layer=False, **options)
    return transformers.AutoModelForCausalLM.from_pretrained(REPOSITORIES[model], **options)


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int) -> None:
        torch.set_num_threads(threads)
        self.model = pretrained(model, precision)

    @torch.inference_mode()
    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        ids, cache, times = torch.tensor(prompts), None, []
        for _ in range(count):
            output = self.model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = output.logits.argmax(-1), output.past_key_values
            times.append(time.perf_counter())
        return times

    @torch.inference_mode()
    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        return self.model(torch.tensor(batch)).last_hidden_state.numpy()

    @torch.inference_mode()
    def logits(self, ids: list[int]) -> np.ndarray:
        return self.model(torch.tensor([ids])).logits[0].float().numpy()
