"""Which part of the data is held out."""

from collections import Counter

import pytest
from corpora import BERT, GPT, prepared, table, talks, train
from hypothesis import given, settings
from hypothesis import strategies as st

import cutaway


def split(folder, model, *files, **given):
    """The text of each document that is trained on, and of each that is held out."""
    _, tokenizer, *parts = prepared(folder, model, *files, tokenizer="char", **given)
    corpus = parts[0].corpus
    texts = [
        tokenizer.core.decode(corpus.tokens[corpus.start(n) : corpus.start(n + 1)].tolist())
        for n in range(len(corpus.ends))
    ]
    cut = parts[0].stop if len(corpus.marks) else corpus.ends.tolist().index(parts[0].stop) + 1
    if len(corpus.labels):  # each text begins with its label, so the two must have moved together
        assert len({(text[0], label) for text, label in zip(texts, corpus.labels, strict=True)}) == len(
            set(corpus.labels)
        )
    return texts[:cut], texts[cut:]


def labelled(path, **counts):
    return table(
        path, "text,label", [(f"{label}{n}", label) for label, count in counts.items() for n in range(count)]
    )


def test_every_class_of_a_sorted_table_is_learnt(tmp_path):
    labels = "a" * 45 + "b" * 45 + "c" * 10
    file = table(
        tmp_path / "t.csv", "text,label", [(f"{n}{label * 4}", label) for n, label in enumerate(labels)]
    )
    run = train(GPT, file, tmp_path / "run", objective="classify", tokenizer="char", steps=30)
    assert [one.label for one in cutaway.load(run).classify(["7aaaa", "7bbbb", "7cccc"])] == ["a", "b", "c"]


def test_a_model_that_misses_a_rare_label_does_not_score_full_marks(tmp_path):
    rows = [(f"t{n}", "rare" if n < 10 else "usual") for n in range(200)]
    file = table(tmp_path / "t.csv", "text,label", rows)
    run = train(BERT, file, tmp_path / "run", tokenizer="char", steps=4)
    assert {one.label for one in cutaway.load(run).classify([text for text, _ in rows])} == {"usual"}
    assert run.val_accuracy == 0.95


@pytest.mark.filterwarnings("ignore:Only one or two rows", "ignore:Every held-out row")
@settings(max_examples=15)
@given(
    counts=st.lists(st.integers(1, 90), min_size=2, max_size=5).filter(lambda one: max(one) > 1),
    seed=st.integers(0, 9),
)
def test_each_label_gives_its_tenth_and_keeps_a_row(tmp_path_factory, counts, seed):
    folder, sizes = tmp_path_factory.mktemp("split"), dict(zip("abcde", counts, strict=False))
    training, held_out = split(folder, BERT, labelled(folder / "t.csv", **sizes), seed=seed)
    assert held_out and len({*training, *held_out}) == len(training) + len(held_out) == sum(counts)
    held = Counter(text[0] for text in held_out)
    for label, size in sizes.items():
        assert (size >= 5) <= held[label] < size and abs(held[label] - size / 10) < 2


def test_the_split_follows_the_seed_and_not_the_order_of_the_rows(tmp_path):
    files = labelled(tmp_path / "ab.csv", a=50, b=50), labelled(tmp_path / "ba.csv", b=50, a=50)
    first, reordered, reseeded = (
        set(split(tmp_path, BERT, files[index], seed=seed)[1]) for index, seed in [(0, 0), (1, 0), (0, 1)]
    )
    assert first == reordered != reseeded


def test_copies_of_a_row_stay_on_one_side(tmp_path):
    file = labelled(tmp_path / "t.csv", a=30, b=30)
    shouted = table(
        tmp_path / "u.csv", "text,label", [(f"a{n}  ", "a") for n in range(30)] + [("b0", "b")] * 200
    )
    training, held_out = split(tmp_path, BERT, file, shouted)
    assert not set(training) & set(held_out) and "b0" in training and len(held_out) >= 6


def test_a_table_of_little_but_copies_is_trained_on_and_says_so(tmp_path, capsys):
    file = table(tmp_path / "t.csv", "text,label", [("up", "a"), ("down", "b")] * 20)
    train(BERT, file, tmp_path / "run", tokenizer="char", steps=1, quiet=False)
    assert "4 rows, drawn at random from each label; so few differ" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["text rows", "conversations"])
def test_each_file_of_rows_gives_its_share(tmp_path, kind):
    def write(letter, count):
        texts = [f"{letter}{n:03}" for n in range(count)]
        if kind == "conversations":
            return talks(tmp_path / f"{letter}.jsonl", [["?", text] for text in texts])
        return table(tmp_path / f"{letter}.csv", "text", [[text] for text in texts])

    _, held_out = split(tmp_path, GPT, write("x", 180), write("y", 20))
    assert [sum(letter in text for text in held_out) for letter in "xy"] == [18, 2]
    assert any("x0" in text for text in held_out)  # not only the last rows of each


def test_each_long_text_gives_its_end(tmp_path):
    for name, text in (("long", "a" * 899 + "b" * 99), ("short", "c" * 269 + "d" * 29)):
        (tmp_path / f"{name}.txt").write_text(text)
    training, held_out = split(tmp_path, GPT, tmp_path / "long.txt", tmp_path / "short.txt")
    assert (training, held_out) == (["a" * 899, "c" * 269], ["b" * 99, "d" * 29])
