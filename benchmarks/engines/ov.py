"""OpenVINO, with the latency hint. Its int8 comes from NNCF, calibrated on the benchmark's kind of text."""

from pathlib import Path

import numpy as np
import openvino
from tokenizers import Tokenizer

from engines import REPOSITORIES

_CALIBRATION = Path(__file__).parents[2] / "tests/prose.txt"


def convert(model: str, precision: str, folder: Path) -> None:
    whole, target = (folder / f"{model}-openvino-{one}.xml" for one in ("float32", precision))
    if not whole.exists():
        import torch

        from engines.reference import pretrained

        class Exported(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = pretrained(model)

            def forward(self, ids: torch.Tensor) -> torch.Tensor:
                return self.model(ids).last_hidden_state

        example = torch.ones(2, 9, dtype=torch.int64)
        converted = openvino.convert_model(Exported().eval(), example_input=example, input=[-1, -1])
        openvino.save_model(converted, whole, compress_to_fp16=False)
    if not target.exists():
        import nncf

        text = _CALIBRATION.read_text(encoding="utf-8")
        ids = Tokenizer.from_pretrained(REPOSITORIES[model]).encode(text, add_special_tokens=False).ids
        passages = [
            np.array([[101, *ids[start : start + 126], 102]]) for start in range(0, len(ids) - 126, 42)
        ]
        network, data = openvino.Core().read_model(whole), nncf.Dataset(passages)
        quantised = nncf.quantize(
            network, data, subset_size=len(passages), model_type=nncf.ModelType.TRANSFORMER
        )
        openvino.save_model(quantised, target, compress_to_fp16=False)


class Engine:
    def __init__(self, model: str, precision: str, folder: Path, threads: int) -> None:
        # Without the last setting, a CPU that has bfloat16 would use it in place of float32.
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
        }
        path = folder / f"{model}-openvino-{precision}.xml"
        self.request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    def hidden(self, batch: list[list[int]]) -> np.ndarray:
        return self.request.infer([np.array(batch)])[0]
