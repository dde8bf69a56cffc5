"""Tiny models with real tokenizers, and one server that has them all."""

import json
import warnings
from string import ascii_lowercase

import numpy as np
import pytest
from recipes import lively_weights
from serving import serving
from tokenizers import Tokenizer
from tokenizers.processors import TemplateProcessing

import cutaway
from cutaway.training.data.vocabulary import characters

_DECODER, _ENCODER = "tiny-gpt:layers=2,width=32,heads=2", "tiny-bert:layers=1,width=32,heads=2,context=64"
_MODELS = {
    "lab/gpt": (f"{_DECODER},context=400", "gpt2"),
    "chat": (f"{_DECODER},context=400,vocab=49152", "smollm2-135m-instruct"),
    "bert": (_ENCODER, "bert-base-uncased"),
    "labels": (f"{_ENCODER},head=classify", "bert-base-uncased"),
    "tags": (f"{_ENCODER},head=tokens", "bert-base-uncased"),
    # Its context takes hours to fill, so a request for that much is still running whenever a test looks.
    "endless": (f"{_DECODER},positions=rope,context=1000000", "gpt2"),
    "damaged": (f"{_DECODER},context=400", "gpt2"),  # from position 8 on
    "thinker": (f"{_DECODER},context=400,vocab=50265", "roberta-base"),  # it gets the template below
    "last-words": (f"{_ENCODER},head=classify", "bert-base-uncased"),  # truncation keeps a text's end
    "started": (f"{_DECODER},context=400", "gpt2"),  # like Llama, it adds a start token and no end token
    "letters": (f"{_DECODER},vocab=29", None),  # it gets the tokenizer of train --tokenizer char
}
_TEMPLATE = (
    "{% for one in messages %}{{ one.name or one.role }}: "
    "{% if one.reasoning_content %}<think>{{ one.reasoning_content }}</think>{% endif %}"
    "{{ one.content }}\n{% endfor %}"
)


@pytest.fixture(autouse=True)
def _completions_are_wanted():
    """The client warns at each use of /v1/completions, which base models and lm-eval need."""
    warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)


@pytest.fixture(scope="session")
def local():
    """The models, in this process."""
    models = {}
    for name, (recipe, tokenizer) in _MODELS.items():
        architecture = cutaway.describe(recipe)
        weights = lively_weights(architecture)
        if name == "damaged":
            next(array for array in weights.values() if array.shape == (400, 32))[8:] = np.nan
        models[name] = cutaway.create(architecture, weights, tokenizer=tokenizer, threads=1)
    return models


@pytest.fixture(scope="session")
def folders(local, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    saved = {name: root / name.replace("/", "-") for name in local}
    for name, folder in saved.items():
        local[name].save(folder)
    characters([ascii_lowercase, " "], causal=True).save(saved["letters"])
    (saved["thinker"] / "chat_template.jinja").write_text(_TEMPLATE)
    settings = saved["last-words"] / "tokenizer_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"truncation_side": "left"}))
    core = Tokenizer.from_file(path := str(saved["started"] / "tokenizer.json"))
    core.post_processor = TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 50256)])
    core.save(path)
    return saved


@pytest.fixture(scope="session")
def server(folders):
    with serving(*folders.values(), *(f"--name={name}" for name in folders)) as running:
        yield running


@pytest.fixture(scope="session")
def permissive(folders):
    """A server that takes larger bodies, truncates by default, and shares its cache among its clients."""
    names, flags = ("chat", "bert", "labels"), ("--max-body-mb=4", "--too-long=truncate", "--share-cache")
    with serving(*map(folders.get, names), *(f"--name={name}" for name in names), *flags) as running:
        yield running


@pytest.fixture(scope="session")
def client(server):
    return server.client
