"""llama.cpp, through the low-level calls of llama-cpp-python, which add the least of their own."""

import time
from pathlib import Path

import llama_cpp as llama
import numpy as np

from engines import SAMPLING

_CONTEXT, _BATCH = 2304, 2048
_QUIET = llama.llama_log_callback(lambda level, text, data: None)
llama.llama_log_set(_QUIET, None)


def convert(model: str, precision: str, folder: Path) -> None:
    from engines.gguf_file import write_gguf

    whole, target = folder / f"{model}-float32.gguf", folder / f"{model}-{precision}.gguf"
    if not whole.exists():
        write_gguf(model, whole)
    if not target.exists():
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{precision}")
        if llama.llama_model_quantize(bytes(whole), bytes(target), settings):
            raise RuntimeError(f"llama.cpp could not write {target}")


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int) -> None:
        llama.llama_backend_init()
        path = folder / f"{model}-{precision}.gguf"
        self.model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        self.vocab = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self.model))
        self.threads, self.weight_bytes = threads, path.stat().st_size
        self.context = min(_CONTEXT, llama.llama_model_n_ctx_train(self.model))
        self.contexts: dict[int, object] = {}
        self.batch = llama.llama_batch_init(_BATCH, 0, 1)

    def _empty_context(self, sequences: int) -> object:
        if sequences not in self.contexts:
            settings = llama.llama_context_default_params()
            settings.n_ctx, settings.n_seq_max = self.context * sequences, sequences
            settings.n_threads = settings.n_threads_batch = self.threads
            settings.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED
            self.contexts[sequences] = llama.llama_init_from_model(self.model, settings)
        llama.llama_memory_clear(llama.llama_get_memory(self.contexts[sequences]), False)
        return self.contexts[sequences]

    def _step(self, context: object, rows: list[list[int]], start: int, every: bool = False) -> np.ndarray:
        batch, index = self.batch, 0
        for sequence, ids in enumerate(rows):
            for offset, token in enumerate(ids):
                batch.token[index], batch.pos[index] = token, start + offset
                batch.n_seq_id[index], batch.seq_id[index][0] = 1, sequence
                batch.logits[index] = every or offset == len(ids) - 1
                index += 1
        batch.n_tokens = index
        if llama.llama_decode(context, batch):
            raise RuntimeError("llama_decode failed")
        return np.ctypeslib.as_array(
            llama.llama_get_logits(context), (index if every else len(rows), self.vocab)
        )

    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        context, rows, start, times = self._empty_context(len(prompts)), prompts, 0, []
        for _ in range(count):
            logits = self._step(context, rows, start)
            start, rows = start + len(rows[0]), logits.argmax(-1)[:, None].tolist()
            times.append(time.perf_counter())
        return times

    def sample(self, prompt: list[int], count: int, seed: int) -> list[float]:
        chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
        for sampler in (
            llama.llama_sampler_init_top_k(SAMPLING["top_k"]),
            llama.llama_sampler_init_temp(SAMPLING["temperature"]),
            llama.llama_sampler_init_top_p(SAMPLING["top_p"], 1),
            llama.llama_sampler_init_dist(seed),
        ):
            llama.llama_sampler_chain_add(chain, sampler)
        context, ids, start, times = self._empty_context(1), prompt, 0, []
        for _ in range(count):
            self._step(context, [ids], start)
            start, ids = start + len(ids), [llama.llama_sampler_sample(chain, context, -1)]
            times.append(time.perf_counter())
        llama.llama_sampler_free(chain)
        return times

    def logits(self, ids: list[int]) -> np.ndarray:
        return self._step(self._empty_context(1), [ids], 0, every=True).copy()
