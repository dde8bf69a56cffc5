"""Draws docs/gallery.md and the pictures in docs/images again. A test fails while they are out of date."""

import os
import runpy
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cutaway
from cutaway.views.diagrams.picture import Picture

ROOT = Path(__file__).resolve().parents[1]
MOE = "smollm2-135m-instruct:experts=8"


@dataclass(frozen=True)
class Exhibit:
    """`command` is what follows `cutaway`. With no `image`, its output goes into the page."""

    heading: str
    about: str
    command: str
    image: str = ""


EXHIBITS = [
    Exhibit(
        "A decoder, with attention opened",
        "The thick line is the residual stream. Each sublayer branches off it, and is added back.",
        "draw gpt2 --open blocks.0.attn",
        "readme.svg",
    ),
    Exhibit(
        "An encoder, left to right",
        "BERT has no mask, and its norms stand on the stream, after each addition.",
        "draw bert-base-uncased --direction right",
        "bert.svg",
    ),
    Exhibit(
        "The original Transformer",
        "The model in Figure 1 of *Attention Is All You Need*, read from the top.\n"
        "The orange line takes the encoder's output to the cross-attention of every decoder block.",
        "draw transformer-base",
        "transformer.svg",
    ),
    Exhibit("Two towers, as text", "They fit 80 columns side by side.", "draw transformer-base"),
    Exhibit(
        "T5, with cross-attention opened",
        "The queries come from the decoder, and the keys and values from the encoder.\n"
        "T5 has no position embedding: its self-attention has a relative bias instead.",
        "draw t5-small --open blocks.0.cross",
        "t5.svg",
    ),
    Exhibit(
        "One block, for a slide",
        "Any group can be drawn alone. `--bare` would also leave out the title and the legend.",
        "draw tiny-llama --only blocks.0 --direction right --title 'A Llama block'",
        "llama-block.svg",
    ),
    Exhibit("An overview, as text", "It fits 80 columns.", "draw bert-base-uncased --detail overview"),
    Exhibit(
        "RoPE, shared KV heads and experts",
        "Query heads are bracketed under their KV head. The header gives the active parameters.",
        f"draw {MOE} --open blocks.0.attn --theme dark",
        "experts.svg",
    ),
    Exhibit(
        "Pre-norm against post-norm",
        "What is the same fades, and boxes with one path are level.",
        "diff gpt2 gpt2:norm_placement=post",
        "moved-norms.svg",
    ),
    Exhibit(
        "Two families",
        "A changed box gives its old and new values.",
        "diff gpt2 bert-base-uncased --theme dark",
        "gpt2-bert.svg",
    ),
    Exhibit(
        "Every tensor, in Mermaid",
        "Each box has the shapes of its weights and of its output.",
        "draw gpt2 --detail tensor --format mermaid --theme dark",
    ),
]


def picture(command: str) -> tuple[Picture, str]:
    """What a command draws, and in which format."""
    verb, *words = shlex.split(command)
    first = next((index for index, word in enumerate(words) if word.startswith("--")), len(words))
    options: dict[str, Any] = {
        flag[2:]: value for flag, value in zip(words[first::2], words[first + 1 :: 2], strict=True)
    }
    format = options.pop("format", "text")
    return getattr(cutaway, verb)(*words[:first], **options), format


def files() -> dict[Path, bytes]:
    images = {}
    page = [
        "# Gallery",
        "Each picture is the output of the command above it.\n"
        "[Drawing](drawing.md) has the options and the notation.\n"
        "`python scripts/gallery.py` writes this page.",
    ]
    for exhibit in EXHIBITS:
        drawn, format = picture(exhibit.command)
        output = f" -o {exhibit.image}" if exhibit.image else ""
        page += [f"## {exhibit.heading}", exhibit.about, f"    cutaway {exhibit.command}{output}"]
        if exhibit.image:
            images[exhibit.image] = drawn.encode("svg")
            page.append(f"![{exhibit.heading}](images/{exhibit.image})")
        else:
            page.append(f"```{format}\n{drawn.encode(format).decode()}```")
    parallel = runpy.run_path(os.fspath(ROOT / "examples/parallel_block.py"))["model"]
    images["parallel-block.svg"] = cutaway.draw(parallel, direction="right").encode("svg")
    page += [
        "## A tree composed by hand",
        "In [examples/parallel_block.py](../examples/parallel_block.py), both sublayers read one norm.",
        '    cutaway.draw(model, direction="right").save("parallel-block.svg")',
        "![A parallel block](images/parallel-block.svg)",
    ]
    written = {ROOT / "docs/images" / name: data for name, data in images.items()}
    return written | {ROOT / "docs/gallery.md": ("\n\n".join(page) + "\n").encode()}


if __name__ == "__main__":
    for path, data in files().items():
        path.write_bytes(data)
