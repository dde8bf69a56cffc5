"""Runs the command inside the test's own process, which spares its start-up, on tiny random models."""

import json
import warnings

from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers

import cutaway
from cutaway.cli.main import app

CONTEXT = 24
ORDER = "\x1b]0;owned\x07"  # sets a terminal's title
WORDS = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "tea", "cold", *map(str, range(30)), ORDER]


def tiny_model(folder, preset, changes=""):
    """A model whose tokens are whole words."""
    shape = f"layers=1,width=8,heads=2,vocab={len(WORDS)},context={CONTEXT}"
    cutaway.create(f"{preset}:{shape}{changes}", threads=1).save(folder)
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:4])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "[CLS]", "mask_token": "[MASK]"}
    settings["chat_template"] = "{% for message in messages %}{{ message.content }} {% endfor %}"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def run(*arguments, status=0):
    with warnings.catch_warnings():
        warnings.simplefilter("always", cutaway.CutawayWarning)
        done = CliRunner().invoke(app, [*map(str, arguments), "--threads", "1"], catch_exceptions=False)
    assert done.exit_code == status, done.stderr
    return done
