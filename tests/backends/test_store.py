"""The weight cache only ever saves time."""

import numpy as np
import pytest
from oracle import edit_tensors, some_ids, tiny

import cutaway
from cutaway.backends.native import store
from cutaway.backends.native.packing import Packing

IDS = some_ids(5)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTAWAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(store, "SMALLEST_STORED", 0)
    monkeypatch.setattr(store, "_SETTLED", 0.01)
    tiny(tmp_path / "model", "gpt2")
    return tmp_path / "model"


def logits(folder, precision="int8"):
    return cutaway.load(folder, precision).logits(IDS)


def test_a_second_start_packs_nothing(folder, monkeypatch):
    first = [logits(folder, precision) for precision in ("exact", "int8")]
    monkeypatch.setattr(Packing, "fill", lambda *arguments: pytest.fail("packed again"))
    assert np.array_equal(first, [logits(folder, precision) for precision in ("exact", "int8")])
    assert not np.array_equal(*first)


def test_new_weights_in_the_same_place_are_noticed(folder):
    before = logits(folder, "exact")
    edit_tensors(
        folder,
        lambda tensors: {name: array * 2 if "ln_f" in name else array for name, array in tensors.items()},
    )
    np.testing.assert_allclose(logits(folder, "exact"), 2 * before, rtol=1e-6)


def test_a_cut_off_entry_is_made_again(folder):
    before = logits(folder)
    for entry in (folder.parent / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:9])
    assert np.array_equal(logits(folder), before)


def test_a_cache_that_cannot_be_written_is_done_without(folder, monkeypatch):
    before = logits(folder)
    monkeypatch.setenv("CUTAWAY_CACHE", str(folder / "config.json" / "inside-a-file"))
    assert np.array_equal(logits(folder), before)


def test_older_entries_make_way_when_the_cache_is_full(folder, monkeypatch):
    logits(folder, "exact")
    (older,) = (folder.parent / "cache").glob("*.weights")
    monkeypatch.setattr(store, "LARGEST_TOTAL", older.stat().st_size + 1)
    logits(folder, "int8")
    (newer,) = (folder.parent / "cache").glob("*.weights")
    assert newer != older
