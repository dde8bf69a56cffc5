"""A long job survives a bad row and an interruption, and --resume finishes it to the same bytes."""

import csv
import json
import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from command import COMMAND
from command import cutaway as in_a_process
from in_process import CONTEXT, run
from serving import eventually

import cutaway

FLAGS = {
    "generate": ["--seed", 1, "--max-tokens", 2],
    "fill": [],
    "score": [],
    "embed": ["--too-long", "error"],
    "classify": ["--too-long", "error"],
}
TOO_LONG = "tea " * 2 * CONTEXT + "[MASK]"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def text(number):
    return f"{number % 30} [MASK] {number // 30}"


def write_table(count):
    """Its first row fails, as does one near the end. One has no text, and one has no cells."""
    texts = [TOO_LONG, *map(text, range(count)), TOO_LONG, "good [MASK]"]
    rows = [f"{number},{one}" for number, one in enumerate(texts)]
    Path("in.csv").write_text("\n".join(["id,text", *rows[:2], "blank,", ",", *rows[2:]]))


def read_table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.endswith(".tsv") else ","))


@contextmanager
def counting(command, stop_after=None):
    """Lists the texts that the model is given, and presses Ctrl-C once it has been given so many."""
    seen, method = [], getattr(cutaway.Model, command)

    def counted(model, texts, *arguments, **options):
        if stop_after is not None and len(set(seen)) > stop_after:
            raise KeyboardInterrupt
        results = method(model, texts, *arguments, **options)
        seen.extend(texts)
        return results

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cutaway.Model, command, counted)
        yield seen


@pytest.mark.parametrize("command", FLAGS)
def test_a_bad_row_keeps_its_place_and_its_error(tiny, command):
    write_table(2)
    call = [command, tiny[command], "-i", "in.csv", *FLAGS[command]]
    done = run(*call, "-o", "out.jsonl", status=1)
    assert "in.csv, line 2: " in done.stderr and "2 rows of 6 failed (line 2, 7)" in done.stderr
    lines = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [line["row"]["id"] for line in lines] == ["0", "1", "blank", "2", "3", "4"]
    assert [str(CONTEXT) in line.get("error", "") for line in lines] == [1, 0, 0, 0, 1, 0]
    alone = json.loads(run(command, tiny[command], "good [MASK]", "--json", *FLAGS[command]).stdout)
    assert lines[-1] == {"line": 8, "row": {"id": "4", "text": "good [MASK]"}} | alone
    assert all(lines[0][key] is None for key in alone)
    run(*call, "-o", "out.csv", status=1)
    rows = read_table("out.csv")
    assert [row["id"] for row in rows] == ["0", "1", "blank", "", "2", "3", "4"]
    assert [row["error"] for row in rows if row["id"]] == [line.get("error", "") for line in lines]
    assert run(*call, status=1).stdout.startswith(f"error: {lines[0]['error']}\n")


def test_in_an_array_a_bad_row_is_nan(tiny):
    write_table(2)
    run("embed", tiny["embed"], "-i", "in.csv", "-o", "out.npy", *FLAGS["embed"], status=1)
    vectors = np.load("out.npy")
    assert np.isnan(vectors[[0, 5]]).all() and not vectors[2:4].any()
    expected = cutaway.load(tiny["embed"], threads=1).embed([text(0), text(1), "good [MASK]"])
    assert np.array_equal(vectors[[1, 4, 6]], expected)


def test_a_job_with_no_result_leaves_the_old_output_alone(tiny):
    Path("in.txt").write_text(TOO_LONG)
    Path("out.csv").write_text("old")
    done = run("score", tiny["score"], "-i", "in.txt", "-o", "out.csv", status=2)
    assert "out.csv was not written" in done.stderr
    assert (sorted(os.listdir()), Path("out.csv").read_text()) == (["in.txt", "out.csv"], "old")
    done = run("generate", tiny["generate"], "-i", "in.txt", "--temperature", "-1", status=2)
    assert "temperature" in done.stderr and "line 1" not in done.stderr


@pytest.mark.parametrize(
    ("command", "output", "batch"),
    [
        ("generate", "out.jsonl", 32),
        ("fill", "out.tsv", 4),
        ("score", "out.csv", 64),
        ("embed", "out.npy", 256),
        ("classify", "out.csv", 256),
    ],
)
def test_an_interrupted_job_resumes_to_the_same_bytes(tiny, command, output, batch):
    write_table(batch + 10)
    call = [command, tiny[command], "-i", "in.csv", *FLAGS[command], "-o"]
    run(*call, f"whole-{output}", status=1)
    with counting(command, stop_after=batch - 3):
        assert "run the same command with --resume" in run(*call, output, status=130).stderr
    assert not Path(output).exists()
    with counting(command) as seen:
        assert "2 rows of" in run(*call, output, "--resume", status=1).stderr
    assert text(0) not in seen and len(seen) < 15
    assert Path(output).read_bytes() == Path(f"whole-{output}").read_bytes()
    assert sorted(os.listdir()) == ["in.csv", output, f"whole-{output}"]


@pytest.fixture
def stopped(tiny):
    """The command of a job that has finished its first 64 rows."""
    shutil.copytree(tiny["score"], "model")
    Path("in.txt").write_text("".join(f"{text(number)}\n" for number in range(70)))
    call = ["score", "model", "-i", "in.txt", "-o", "out.jsonl"]
    with counting("score", stop_after=63):
        run(*call, status=130)
    return call


def test_kept_work_is_discarded_only_on_request(stopped):
    (journal,) = Path().glob(".out.jsonl*")
    assert journal.stat().st_mode & 0o077 == 0
    said = run(*stopped, status=2).stderr
    assert "64 finished rows" in said and "--resume" in said and "--overwrite" in said
    with counting("score") as seen:
        run(*stopped, "--overwrite")
    assert (len(seen), journal.exists()) == (70, False)


@pytest.mark.parametrize(
    ("path", "flags", "cause"),
    [
        ("in.txt", [], "the input"),
        ("model/model.safetensors", [], "the model"),
        (None, ["--context", "tea"], "--context (it was '')"),
    ],
)
def test_resuming_another_job_is_refused_and_loses_nothing(stopped, path, flags, cause):
    if path:
        before = Path(path).read_bytes()
        Path(path).write_bytes(before[:-2] + bytes([before[-2] ^ 1]) + before[-1:])
    assert f"has changed since: {cause}." in run(*stopped, *flags, "--resume", status=2).stderr
    if path:
        Path(path).write_bytes(before)
    assert "after 64 rows" in run(*stopped, "--resume").stderr


def test_a_batch_that_was_half_written_is_done_again(stopped):
    run(*stopped[:-1], "whole.jsonl")
    (journal,) = Path().glob(".out.jsonl*")
    with journal.open("a") as file:
        file.write('{"digest": "a", "entr')
    run(*stopped, "--resume")
    assert Path("out.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()


def has_kept_a_batch():
    return any(path.read_bytes().count(b"\n") == 2 for path in Path().glob(".out.jsonl*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_job_on_a_pipe_survives_a_signal(tiny, number):
    lines = [f"{text(index)}\n".encode() for index in range(70)]
    call = ["score", tiny["score"], "-o", "out.jsonl", "--threads", "1"]
    as_in_a_terminal = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # background jobs ignore Ctrl-C
    with subprocess.Popen([*COMMAND, *call], stdin=subprocess.PIPE, preexec_fn=as_in_a_terminal) as process:
        process.stdin.writelines(lines)
        process.stdin.flush()
        eventually(lambda: process.poll() is not None or has_kept_a_batch())
        assert process.poll() is None
        Path("in.txt").write_bytes(b"".join(lines))
        assert (
            "Another job is writing out.jsonl" in run(*call, "-i", "in.txt", "--overwrite", status=2).stderr
        )
        process.send_signal(number)
        assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
    assert not Path("out.jsonl").exists()
    if number == signal.SIGKILL:
        refused = in_a_process(*call, "--resume", stdin=b"".join(lines[1:]), status=2)
        assert "the input has changed" in refused.stderr
    assert "after 64 rows" in in_a_process(*call, "--resume", stdin=b"".join(lines)).stderr
    assert Path("out.jsonl").read_text() == run("score", tiny["score"], "-i", "in.txt", "--json").stdout
    assert sorted(os.listdir()) == ["in.txt", "out.jsonl"]
