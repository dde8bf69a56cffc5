"""The command `answer`, and `classify --labels`. The library, which has its own tests, gives the results."""

import csv
import json
import os
from dataclasses import asdict
from pathlib import Path

import pytest
from command import json_lines
from in_process import ORDER, run
from readers import NLI, Reader, words

import cutaway

CONTEXT = words(70)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("reader"), "bert", "answer")


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("judge"), "bart", "classify", NLI)


def lines_of(*arguments):
    return [json.loads(line) for line in run(*arguments, "--json").stdout.splitlines()]


def table(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_context_is_an_argument_a_file_or_standard_input(reader):
    context, call = f"é {CONTEXT}\n{CONTEXT}\n", ["answer", reader.folder, "w1", "--top-k", 2]
    wanted = reader.ours.answer("w1", context, top_k=2)
    Path("context.txt").write_text(context, encoding="utf-16", newline="\r\n")
    assert lines_of(*call, "--context", context) == [asdict(wanted)]
    assert lines_of(*call, "--context-file", "context.txt") == [asdict(wanted)]
    assert json_lines(*call, "--context-file", "-", stdin=context.encode()) == [asdict(wanted)]
    assert f"({wanted.start}-{wanted.end})\n" in run(*call, "--context", context).stdout


@pytest.mark.parametrize(
    ("name", "content", "arguments"),
    [
        ("in.csv", f"id,Context,Question\n1,{CONTEXT},w1\n", []),
        ("in.txt", f"question\tcontext\nw1\t{CONTEXT}\n", []),
        ("in.jsonl", json.dumps({"question": "w1", "context": CONTEXT}), []),
        ("in.csv", f"q,c\nw1,{CONTEXT}\n", ["--column", "q", "--context-column", "c"]),
        ("in.csv", f"text,question,context\nw5,w6,{CONTEXT}\n", ["w1"]),
        ("in.csv", f"id,review\n1,{CONTEXT}\n", ["w1"]),
        ("in.csv", f"id,c\n1,{CONTEXT}\n", ["w1", "--context-column", "c"]),
        ("in.jsonl", json.dumps({"text": "w5", "context": CONTEXT}), ["w1"]),
        ("in.txt", f"{CONTEXT}\n", ["w1"]),
        ("in.csv", "Questions of May\n\nid;question\n1;w1\n", ["--context", CONTEXT]),
        ("in.txt", "question\nw1\n", ["--context", CONTEXT]),
        ("in.txt", "w1\n", ["--context", CONTEXT]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_rows_give_what_the_arguments_do_not(reader, name, content, arguments):
    Path(name).write_text(content)
    (line,) = lines_of("answer", reader.folder, "-i", name, *arguments)
    assert asdict(reader.ours.answer("w1", CONTEXT)).items() <= line.items()


def test_a_table_of_answers_counts_places_in_its_cells_and_keeps_a_bad_row(reader):
    Path("in.csv").write_text(f'question,context\nw1,"\n  {CONTEXT}"\nw2,\nw3,w7\n')
    run("answer", reader.folder, "-i", "in.csv", "--top-k", 2, "-o", "out.csv", status=1)
    first, empty, short = table("out.csv")
    for suffix in ("", "_2"):
        start, end = int(first[f"start{suffix}"]), int(first[f"end{suffix}"])
        assert first["context"][start:end] == first[f"answer{suffix}"] != ""
    assert "The context is empty" in empty["error"]
    assert (short["answer"], short["answer_2"], short["error"]) == ("w7", "", "")


def test_an_interrupted_job_resumes_unless_its_context_has_changed(reader, monkeypatch):
    Path("in.txt").write_text("".join(f"w{number}\n" for number in range(40)))
    Path("context.txt").write_text(CONTEXT)
    call = ["answer", reader.folder, "-i", "in.txt", "--context-file", "context.txt", "-o"]
    run(*call, "whole.csv")
    assert list(table("whole.csv")[0]) == ["question", "answer", "start", "end", "score"]
    answer = cutaway.Model.answer

    def stopping(model, questions, *arguments, **options):
        if "w39" in questions:
            raise KeyboardInterrupt
        return answer(model, questions, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(cutaway.Model, "answer", stopping)
        run(*call, "out.csv", status=130)
    Path("context.txt").write_text(words(9))
    assert "the input has changed" in run(*call, "out.csv", "--resume", status=2).stderr
    Path("context.txt").write_text(CONTEXT)
    assert "after 32 rows" in run(*call, "out.csv", "--resume").stderr
    assert Path("out.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert sorted(os.listdir()) == ["context.txt", "in.txt", "out.csv", "whole.csv"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["w1", "--context", "in.csv"], "pass --context-file in.csv"),
        (["w1", "--context", ""], "--context is empty"),
        (["", "--context", "w1"], "The question is empty"),
        (["w1", "--context-file", "empty.txt"], "empty.txt holds no text"),
        (["w1", "--context-file", "nowhere.txt"], "Cannot read nowhere.txt"),
        (["w1", "--context-file", "in.csv", "-o", "in.csv"], "in.csv is the input"),
        (["w1", "--context", "w2", "--context-file", "in.csv"], "only one of"),
        (["w1", "--context", "w2", "-i", "in.csv"], "do not apply"),
        (["-i", "in.csv"], "there is no column 'context'"),
        (["-i", "in.csv", "--lines"], "give the question or the context"),
        (["--context-file", "-"], "The context is on standard input"),
        (["w1", "--context", "w2", "--top-k", "0"], "--top-k must be"),
    ],
)
def test_a_mistake_in_asking_is_explained(reader, arguments, message):
    Path("in.csv").write_text("question,other\nw1,w2\n")
    Path("empty.txt").write_text("\n")
    assert message in run("answer", reader.folder, *arguments, status=2).stderr


def test_a_table_gains_a_score_for_each_label(judge):
    Path("in.csv").write_text(f"id,text\n1,w1\n2,{CONTEXT}\n")
    flags = [
        "--labels",
        'w3, "w4, w5"',
        "--labels",
        f"={ORDER}",
        "--template",
        "{} w6",
        "--problem",
        "multi-label",
    ]
    run("classify", judge.folder, "-i", "in.csv", *flags, "-o", "out.csv")
    labels = ["w3", "w4, w5", f"={ORDER}"]
    wanted = judge.ours.classify(["w1", CONTEXT], labels=labels, template="{} w6", problem="multi-label")
    scores = [{label: float(row[f"score_{label}"]) for label in labels} for row in table("out.csv")]
    assert scores == [one.scores for one in wanted]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--labels", "w1,,w2"], "Label 2 of the 3 in --labels is empty"),
        (["--labels", ""], "Label 1 of the 1 in --labels is empty"),
        (["--labels", "w1\nw2"], "on one line"),
        (["--labels", "w1, w1"], "is in --labels 2 times"),
        (["--labels", "w1", "--template", "w2"], "The --template 'w2' has no {}"),
        (["--template", "{}"], "Give --labels too"),
        (["--labels", "w1", "--pair", "w2"], "Leave out the pair"),
    ],
)
def test_a_mistake_in_the_labels_is_explained(judge, arguments, message):
    assert message in run("classify", judge.folder, "w1", *arguments, status=2).stderr
