"""What a saved folder holds, and that a save which fails loses nothing."""

import errno
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import transformers
from oracle import AUTO, edit_json, some_ids, their_logits, tiny

import cutaway
from cutaway import CutawayError

IDS = some_ids(6)


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def old(tmp_path, tiny_bert):
    """A folder with a model, and with files of the user's own."""
    tiny_bert(folder := tmp_path / "old")
    for name in ("notes.txt", "additional_chat_templates/rag.jinja", "data/config.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    return folder


@pytest.fixture
def new(tmp_path, tiny_bert):
    tiny_bert(tmp_path / "new", "masked")
    return cutaway.load(tmp_path / "new")


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("call", ["replace", "fsync"])
def test_a_save_that_fails_at_any_step_leaves_the_folder_as_it_was(old, new, monkeypatch, call, failure):
    before, real = contents(old), getattr(os, call)
    for failing_step in count():
        steps = count()

        def flaky(*arguments, steps=steps, failing_step=failing_step):
            if next(steps) == failing_step:
                raise failure
            return real(*arguments)

        monkeypatch.setattr(os, call, flaky)
        with suppress(CutawayError, KeyboardInterrupt):
            new.save(old, overwrite=True)
            break
        assert contents(old) == before
    assert failing_step > 3
    assert {path.as_posix() for path in contents(old)} == {
        *("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
        *("notes.txt", "data", "data/config.json"),
    }
    assert np.array_equal(cutaway.load(old).logits(IDS), new.logits(IDS))


KILLED = """
import os, signal, sys, cutaway
replace = os.replace
fatal = os.path.join(sys.argv[2], "tokenizer.json")
os.replace = lambda old, new: signal.raise_signal(signal.SIGKILL) if str(new) == fatal else replace(old, new)
cutaway.load(sys.argv[1]).save(sys.argv[2], overwrite=True)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_save_that_is_killed_keeps_the_old_files_and_says_where(old, new, tmp_path):
    before = contents(old)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path / "new", old]).returncode == -signal.SIGKILL
    assert set(before.values()) <= set(contents(old).values())
    with pytest.raises(CutawayError, match=r"was killed .* are in .*replaced"):
        cutaway.load(old)
    new.save(old, overwrite=True)
    assert not list(old.glob(".*"))


def test_a_users_file_is_not_replaced_unasked(new, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "tokenizer.json").write_text("mine")
    with pytest.raises(CutawayError, match=r"would replace tokenizer\.json"):
        new.save(folder)
    assert contents(folder) == {Path("tokenizer.json"): b"mine"}


def test_the_old_models_shards_go(new, tmp_path):
    theirs = tiny(tmp_path / "whole", "llama")
    theirs.save_pretrained(folder := tmp_path / "shards", max_shard_size="30KB")
    new.save(folder, overwrite=True)
    assert [path.name for path in folder.glob("model*")] == ["model.safetensors"]


def test_the_files_of_a_new_folder_follow_the_umask(new, tmp_path):
    new.save(folder := tmp_path / "fresh")
    (folder / "plain").touch()
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_model_can_replace_its_own_files_where_open_files_cannot_be_moved(tmp_path, monkeypatch):
    theirs, real = tiny(tmp_path, "gpt2", vocab_size=100_000), os.replace  # whose embedding stays on disk
    expected = their_logits(theirs, IDS)

    def as_on_windows(*paths):
        held = Path("/proc/self/maps").read_text().split()
        held += [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        if any(os.path.realpath(path) in held for path in paths):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
        real(*paths)

    model = cutaway.load(tmp_path)
    monkeypatch.setattr(os, "replace", as_on_windows)
    model.save(tmp_path, overwrite=True)
    for one in (model, cutaway.load(tmp_path)):
        np.testing.assert_allclose(one.logits(IDS), expected, atol=2e-4)


def test_every_chat_template_is_saved(old, tmp_path):
    (old / "chat_template.jinja").write_text("usual")
    cutaway.load(old).save(tmp_path / "copy")
    before, after = (transformers.AutoTokenizer.from_pretrained(one) for one in (old, tmp_path / "copy"))
    assert after.chat_template == before.chat_template and set(before.chat_template) == {"default", "rag"}


def test_settings_for_other_programs_are_kept_but_the_originals_path_is_not(tmp_path):
    kept = {"attention_probs_dropout_prob": 0.0, "classifier_dropout": 0.3, "initializer_range": 0.5}
    tiny(tmp_path / "before", "bert", "classify", **kept)
    edit_json(tmp_path / "before/config.json", _name_or_path="/home/someone/private")
    cutaway.load(tmp_path / "before").save(tmp_path / "after")
    config = json.loads((tmp_path / "after/config.json").read_text())
    assert kept.items() <= config.items() and "_name_or_path" not in config


def test_a_llamas_dropout_is_saved(tmp_path):
    cutaway.create("tiny-llama:layers=1,vocab=9,dropout=0.25").save(tmp_path)
    assert cutaway.describe(tmp_path).recipe.dropout == 0.25
    assert AUTO["next-token"].from_pretrained(tmp_path).config.attention_dropout == 0.25


def test_a_private_model_stays_private_when_it_is_replaced(old, new):
    (old / "model.safetensors").chmod(0o600)
    (old / "config.json").chmod(0o640)
    before = set(os.listdir(old))
    new.save(old, overwrite=True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in old.iterdir()}
    assert (modes["model.safetensors"], modes["config.json"]) == (0o600, 0o640)
    assert all(modes[name] == 0o600 for name in set(modes) - before)


def test_a_config_with_no_weights_beside_it_is_named(old, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (old / "config.json").rename("mine.json")
    with pytest.raises(CutawayError, match=r"^mine\S* has no weights"):
        cutaway.load("mine.json")
