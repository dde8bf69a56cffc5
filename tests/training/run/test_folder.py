"""A run touches only its own files, and says what a failure has left."""

import errno
import json
import shutil

import pytest
from corpora import GPT, PROSE, train

import cutaway
from cutaway import CutawayError

JOB = {"tokenizer": "char", "steps": 3, "batch_size": 2, "save_every": 1}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(GPT, PROSE, tmp_path_factory.mktemp("finished"), **JOB).folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def add_files(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"mine": true}')


def test_a_new_run_leaves_the_users_files_whatever_their_names(tmp_path):
    add_files(
        tmp_path, ".draft/chapter.txt", ".lock", "replacement-1/a", ".cutaway-scratch/a", "tokenizer.py"
    )
    before = contents(tmp_path)
    train(GPT, PROSE, tmp_path, **JOB)
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.parametrize("mode", ["overwrite", "resume"])
def test_files_added_to_a_run_outlive_it(folder, mode):
    inside = ("notes.txt", ".old/a", ".draft/a", "step-1/notes.txt", "step-3/notes.txt", "step-99/state.json")
    names = [".corpus/notes.txt", *(f"checkpoints/{name}" for name in inside)]
    add_files(folder, *names)
    assert train(GPT, PROSE, folder, **JOB, **{mode: True}).finished
    assert {(folder / name).read_text() for name in names} == {'{"mine": true}'}


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja", "README.md", "run.json"])
def test_overwriting_refuses_to_delete_a_file_that_the_run_did_not_write(folder, name):
    add_files(folder, name)
    before = contents(folder)
    with pytest.raises(CutawayError, match=name):
        train(GPT, PROSE, folder, overwrite=True, **JOB)
    assert contents(folder) == before


def test_overwriting_removes_the_side_files_that_the_old_run_copied(folder, tmp_path):
    (folder / "generation_config.json").write_text('{"eos_token_id": 0}')
    run = train(folder, PROSE, tmp_path / "tuned", steps=1)
    assert (run.folder / "generation_config.json").exists()
    train(GPT, PROSE, run.folder, overwrite=True, **JOB)
    assert not (run.folder / "generation_config.json").exists()


def test_a_record_cannot_have_a_file_outside_its_folder_deleted(folder):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"model_files": ["../mine.txt"]}))
    add_files(folder.parent, "mine.txt")
    with pytest.raises(CutawayError, match="not a file in its folder"):
        train(GPT, PROSE, folder, overwrite=True, **JOB)


def test_an_overwrite_that_fails_at_once_changes_nothing(folder):
    before = contents(folder)
    with pytest.raises(CutawayError) as caught:
        train(GPT, PROSE, folder, overwrite=True, lr=1e30, **JOB)
    assert contents(folder) == before
    assert f"The earlier model in {folder} is unchanged" in str(caught.value)


DIVERGING = JOB | {"lr": 1e3, "steps": 200, "warmup": 0}


def test_the_old_model_outlasts_the_checkpoints_of_an_overwrite_that_diverges(folder):
    before = contents(folder)
    with pytest.raises(CutawayError) as caught:
        train(GPT, PROSE, folder, overwrite=True, **DIVERGING)
    assert before.items() <= contents(folder).items()
    (replacement,) = folder.glob("replacement-*")
    assert f"an unfinished model are kept in {replacement}." in str(caught.value)
    assert train(GPT, PROSE, folder, overwrite=True, **JOB).finished
    assert contents(folder).keys() == before.keys()


def test_a_failed_run_says_where_its_text_is_and_that_its_model_is_unfinished(tmp_path):
    with pytest.raises(CutawayError) as caught:
        train(GPT, PROSE, tmp_path, **DIVERGING)
    assert f"A copy of the training text is in {tmp_path / '.corpus'}" in str(caught.value)
    assert "**Unfinished.**" in (tmp_path / "README.md").read_text()


def test_a_run_that_fails_before_it_saves_keeps_its_losses_and_none_of_its_text(tmp_path):
    with pytest.raises(CutawayError, match=r"No model was saved\. .* losses are kept in"):
        train(GPT, PROSE, tmp_path, **DIVERGING | {"save_every": 1000})
    assert sorted(map(str, contents(tmp_path))) == [
        "metrics.jsonl",
        "run.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ]
    assert " of 200" in cutaway.compare(tmp_path).table()


def test_a_finished_run_is_not_marked_unfinished(finished):
    assert "Unfinished" not in (finished / "README.md").read_text()


def test_an_overwrite_that_cannot_be_moved_into_place_is_not_lost(folder, monkeypatch):
    move, expected = shutil.move, (folder / "model.safetensors").read_bytes()

    def failing(source, target):
        if target == folder / "config.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        return move(source, target)

    with monkeypatch.context() as patch, pytest.raises(CutawayError, match=r"No space left.*`resume=True`"):
        patch.setattr(shutil, "move", failing)
        train(GPT, PROSE, folder, overwrite=True, **JOB)
    assert cutaway.load(train(GPT, PROSE, folder, resume=True, **JOB)).architecture.causal
    assert (folder / "model.safetensors").read_bytes() == expected and not list(folder.glob("replacement-*"))
