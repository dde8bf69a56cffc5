"""Which texts a command reads, what it says of them, and where their results go."""

import csv
import json
import os
import select
import subprocess
from pathlib import Path

import numpy as np
import pytest
from command import COMMAND
from command import cutaway as in_a_process
from in_process import run

import cutaway


@pytest.fixture
def classify(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("id,comment\n007,good tea\n8,\n9,cold\n")
    return ["classify", tiny["classify"]]


def lines_of(done):
    return list(map(json.loads, done.stdout.splitlines()))


def test_it_says_which_columns_it_reads_and_refuses_to_choose_between_two(classify):
    assert "the text is column 'comment'" in run(*classify, "-i", "in.csv").stderr
    Path("in.csv").write_text("id,message,comment\n1,good,bad\n")
    refused = run(*classify, "-i", "in.csv", status=2).stderr
    assert "'message', 'comment'. Name one with --column" in refused
    done = run(*classify, "-i", "in.csv", "--column", "message", "--pair-column", "comment")
    assert "each pair is column 'message', then column 'comment'" in done.stderr


def test_a_table_on_standard_input_is_read_as_one_in_its_own_encoding(classify):
    done = in_a_process(*classify, "--json", stdin="id;text\r\n1;Příliš drahé, děkuji\r\n".encode("cp1250"))
    assert [line["row"] for line in lines_of(done)] == [{"id": "1", "text": "Příliš drahé, děkuji"}]
    assert "Windows-1250" in done.stderr and "--encoding" in done.stderr


def test_a_pipe_gets_each_answer_before_it_sends_the_next_line(classify):
    call = [*COMMAND, *classify, "--json"]
    with subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        for number, sent in [(1, "good tea\n\n"), (3, "thé froid\r\n")]:
            process.stdin.write(sent.encode())
            assert select.select([process.stdout], [], [], 60)[0]
            assert json.loads(process.stdout.readline())["line"] == number


def test_lines_that_may_be_a_table_need_a_flag(classify):
    Path("in.txt").write_text("1\tgood\n2\tbad\n")
    assert "pass --lines" in run(*classify, "-i", "in.txt", status=2).stderr
    assert "1\\tgood" in run(*classify, "-i", "in.txt", "--lines").stdout


def test_one_text_with_a_file_is_the_first_of_each_pair(classify):
    model = cutaway.load(classify[1], threads=1)
    first, second = model.classify("bad", "good tea").logits, model.classify("good tea", "bad").logits
    assert first != second
    lines = lines_of(run(*classify, "bad", "-i", "in.csv", "--json"))
    assert [line["logits"] for line in lines] == [first, None, model.classify("bad", "cold").logits]
    assert lines_of(run(*classify, "-i", "in.csv", "--pair", "bad", "--json"))[0]["logits"] == second
    assert "Leave out that text" in run(*classify, "bad", "-i", "in.csv", "--pair", "tea", status=2).stderr


def test_json_lines_carries_a_tables_cells_unchanged(classify):
    Path("in.csv").write_text("label,text,line,,label\n007,good,+44 20 7946 0000,x,=1+1\n")
    run(*classify, "-i", "in.csv", "-o", "out.jsonl")
    line = json.loads(Path("out.jsonl").read_text())
    cells = {"label": "007", "text": "good", "line": "+44 20 7946 0000", "column_4": "x", "label_5": "=1+1"}
    assert (line["row"], line["line"], line["label"] in line["scores"]) == (cells, 2, True)


def test_json_lines_carries_a_json_rows_values_with_their_types(classify):
    rows = [{"id": 2**70, "text": "good", "tags": [1.5, None, {"a": True}]}, {"text": " ", "error": "mine"}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lines = lines_of(run(*classify, "-i", "in.jsonl", "--json"))
    assert [line["row"] for line in lines] == rows
    assert lines[1]["label"] is None and "error" not in lines[1]


def test_a_table_defuses_formulas_but_not_telephone_numbers(classify):
    harmless = ["+44 20 7946 0000", "+1 (555) 010-0199", "-", "-3.5%"]
    formulas = ["=1+1", "+1+1", "-2+3+cmd|' /C calc'!A0", "@SUM(A1)", "+44 20 7946 0000+A1", "+SUM(1000000)"]
    Path("in.csv").write_text("text,cell\n" + "".join(f"good,{cell}\n" for cell in harmless + formulas))
    run(*classify, "-i", "in.csv", "-o", "out.csv")
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["cell"] for row in csv.DictReader(file)] == harmless + [f"'{one}" for one in formulas]


def test_the_file_on_standard_input_is_not_overwritten(classify):
    before = Path("in.csv").read_bytes()
    with open("in.csv") as file:
        call = [*COMMAND, *classify, "--column", "comment", "-o", "in.csv"]
        done = subprocess.run(call, stdin=file, capture_output=True, text=True)
    assert (done.returncode, "in.csv is the input" in done.stderr) == (2, True)
    assert Path("in.csv").read_bytes() == before


def test_the_output_keeps_its_mode_and_its_symlink(classify):
    Path("private").touch(0o600)
    Path("out.csv").symlink_to("private")
    run(*classify, "-i", "in.csv", "-o", "out.csv")
    assert Path("out.csv").is_symlink() and "good tea" in Path("private").read_text()
    assert Path("private").stat().st_mode & 0o777 == 0o600
    assert sorted(os.listdir()) == ["in.csv", "out.csv", "private"]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".npy"])
def test_a_fifo_gets_what_a_file_would(classify, tiny, suffix):
    call = ["embed", tiny["embed"], "-i", "in.csv", "-o"]
    run(*call, f"file{suffix}")
    os.mkfifo(fifo := Path(f"fifo{suffix}"))
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run(*call, fifo)
        assert fifo.is_fifo() and reader.read() == Path(f"file{suffix}").read_bytes()
    assert suffix != ".npy" or np.load("file.npy").shape == (3, 8)


def test_a_terminal_is_written_to_with_control_characters_spelt_out(classify):
    Path("in.csv").write_text("text\ngood \x9b2J\n", encoding="utf-8")
    ours, theirs = os.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs):
        run(*classify, "-i", "in.csv", "-o", os.ttyname(theirs))
        shown = screen.read(1000)
    assert "label" in json.loads(shown) and rb"good \u009b2J" in shown
