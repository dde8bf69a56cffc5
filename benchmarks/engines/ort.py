"""ONNX Runtime, on a graph that has been through its own transformer optimiser."""

import time
from pathlib import Path

import numpy as np
import onnxruntime


def convert(model: str, precision: str, folder: Path) -> None:
    target = folder / f"{model}.onnx"
    if target.exists():
        return
    import torch
    from onnxruntime.transformers.optimizer import optimize_model

    from engines.reference import pretrained

    class Exported(torch.nn.Module):
        """An encoder's hidden states, or a decoder's logits for its last token."""

        def __init__(self) -> None:
            super().__init__()
            self.model = pretrained(model)
            self.model.set_attn_implementation("eager")

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            if model == "bert":
                return self.model(ids, attention_mask=mask).last_hidden_state
            return self.model(ids, attention_mask=mask, use_cache=False, logits_to_keep=1).logits

    # The optimiser fuses BERT's attention only from eager code, with a mask, through the older exporter.
    plain, names = folder / f"{model}-plain.onnx", ["ids", "mask"]
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    example = tuple(torch.ones(2, 9, dtype=torch.int64) for _ in names)
    torch.onnx.export(Exported().eval(), example, plain, input_names=names, dynamic_axes=axes, dynamo=False)
    optimize_model(str(plain), model_type=model, num_heads=12, hidden_size=768).save_model_to_file(
        str(target)
    )
    plain.unlink()


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self.session = onnxruntime.InferenceSession(folder / f"{model}.onnx", options)

    def generate(self, prompts: list[list[int]], count: int) -> list[float]:
        """The graph has no cache, so it is timed on prefill alone."""
        assert count == 1
        self.hidden(prompts).argmax(-1)
        return [time.perf_counter()]

    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        ids = np.array(batch, np.int32 if "int32" in self.session.get_inputs()[0].type else np.int64)
        return self.session.run(None, {"ids": ids, "mask": np.ones_like(ids)})[0]
