"""A decoder or an encoder-decoder that is too large for the tests, against transformers in float32.

python benchmarks/parity.py ibm-granite/granite-3.1-1b-a400m-instruct wiki.test.raw
python benchmarks/parity.py facebook/bart-large-cnn wiki.test.raw

An encoder-decoder reads the text as its source, and the first half of it as its target.
"""

import argparse
from pathlib import Path

import torch
import transformers

import cutaway


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=384)
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8")[: 20 * options.tokens]
    ids = transformers.AutoTokenizer.from_pretrained(options.model)(text).input_ids[: options.tokens]
    config = transformers.AutoConfig.from_pretrained(options.model)
    target = [config.decoder_start_token_id, *ids[: len(ids) // 2]] if config.is_encoder_decoder else None
    auto = transformers.AutoModelForSeq2SeqLM if target else transformers.AutoModelForCausalLM
    inputs = {"decoder_input_ids": torch.tensor([target])} if target else {}
    with torch.inference_mode():
        theirs = auto.from_pretrained(options.model, dtype=torch.float32)
        truth = theirs(torch.tensor([ids]), **inputs).logits[0].double().log_softmax(-1)
    del theirs
    for backend, precision in (
        ("native", "exact"),
        ("torch", "exact"),
        ("native", "int8"),
        ("native", "int4"),
    ):
        logits = cutaway.load(options.model, precision, backend=backend).logits(ids, target=target)
        own = torch.from_numpy(logits).double().log_softmax(-1)
        print(
            f"{backend} {precision}: largest difference in log-probability {(own - truth).abs().max():.1e}, "
            f"KL {(truth.exp() * (truth - own)).sum(1).mean():.4f}, "
            f"same top token {(own.argmax(1) == truth.argmax(1)).double().mean():.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
