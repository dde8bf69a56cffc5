"""The weight cache only ever saves time."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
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


def open_to_others(*paths):
    return [path.name for path in paths if path.stat().st_mode & 0o077]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_the_cache_is_its_users_alone_even_if_an_older_release_filled_it(folder):
    cache = folder.parent / "cache"
    logits(folder)
    assert list(cache.glob("*.weights")) and not open_to_others(cache, *cache.iterdir())
    (cache / f"{'a' * 32}.weights").write_bytes(b"another model")
    for path in (cache, *cache.iterdir()):
        path.chmod(0o755)
    logits(folder)
    assert not open_to_others(cache, *cache.iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_folder_that_holds_other_files_keeps_its_mode_and_theirs(folder):
    (cache := folder.parent / "cache").mkdir()
    (cache / "notes.txt").touch()
    for path in (cache, cache / "notes.txt"):
        path.chmod(0o755)
    logits(folder)
    assert list(cache.glob("*.weights")) and open_to_others(cache, *cache.iterdir()) == ["cache", "notes.txt"]


def test_only_its_own_files_are_ever_removed(folder, monkeypatch):
    (cache := folder.parent / "cache").mkdir()
    others, abandoned = cache / "detector.weights", cache / f".{'a' * 32}.weights.12345678.part"
    for path in (others, abandoned):
        path.write_bytes(b"data")
        os.utime(path, (0, 0))
    (cache / f".{'b' * 32}.weights.12345678.part").write_bytes(b"being written")
    monkeypatch.setattr(store, "LARGEST_TOTAL", 1)
    logits(folder)
    assert others.exists() and not abandoned.exists() and len(list(cache.glob(".*.part"))) == 1


@settings(max_examples=settings().max_examples // 4)
@given(random=st.randoms(use_true_random=True), precision=st.sampled_from(["exact", "int8"]))
def test_no_damage_to_the_cache_changes_a_result(folder, random, precision):
    before = logits(folder, precision)
    files = sorted((folder.parent / "cache").iterdir())
    for path in random.sample(files, random.randint(1, len(files))):
        data = bytearray(path.read_bytes())
        start = random.randrange(len(data) + 1)
        new = random.choice([random.randbytes(1), bytes(len(data)), b"\xff" * 4096])[: len(data) - start]
        data[start : start + len(new)] = new
        path.write_bytes(random.choice([data, data, data[:start], random.choice(files).read_bytes()]))
    assert np.array_equal(logits(folder, precision), before)


def test_notes_that_are_damaged_alike_do_not_give_one_model_anothers_weights(folder, monkeypatch):
    monkeypatch.setattr(store, "_SETTLED", -1)
    tiny(other := folder.parent / "other", "gpt2")
    edit_tensors(other, lambda tensors: {name: array * 2 for name, array in tensors.items()})
    before = [logits(one) for one in (folder, other)]
    notes = list((folder.parent / "cache").glob("*.digest"))
    notes[0].write_bytes(notes[1].read_bytes())
    assert np.array_equal([logits(one) for one in (folder, other)], before)


def test_a_copied_cache_is_checked_and_used(folder, monkeypatch):
    before = logits(folder)
    monkeypatch.setenv("CUTAWAY_CACHE", str(shutil.copytree(folder.parent / "cache", folder.parent / "copy")))
    monkeypatch.setattr(Packing, "fill", lambda *arguments: pytest.fail("packed again"))
    assert np.array_equal(logits(folder), before)


def test_a_model_that_is_replaced_as_it_loads_leaves_no_wrong_entry(folder, monkeypatch):
    before = logits(folder, "exact")
    shutil.rmtree(folder.parent / "cache")

    def replace(place):
        edit_tensors(
            place, lambda tensors: {name: one * (1 + ("ln_f" in name)) for name, one in tensors.items()}
        )

    with monkeypatch.context() as patch:
        patch.setattr(
            "cutaway.checkpoints.checkpoint.read_tokenizer", replace
        )  # read just after the weights open
        assert np.array_equal(logits(folder, "exact"), before)
    np.testing.assert_allclose(logits(folder, "exact"), 2 * before, rtol=1e-6)


# Each child waits until all are ready, and then loads the model.
CHILDREN = """
import os, resource, sys, cutaway.model
from cutaway.backends.native import store
store.SMALLEST_STORED = 0
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]),) * 2)
gate, opener = os.pipe()
for _ in range(4):
    if os.fork() == 0:
        os.close(opener), os.read(gate, 1)
        os.write(1, f"{cutaway.load(sys.argv[1], threads=1).logits([4, 5]).sum()} ".encode())
        os._exit(0)
os.close(opener)
assert not any(os.wait()[1] for _ in range(4))
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("room", "entries"), [(10**9, 1), (1000, 0)], ids=["room", "a full disk"])
def test_processes_may_fill_one_cache_at_once(folder, room, entries):
    command = [sys.executable, "-B", "-c", CHILDREN, folder, str(room)]
    sums = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    cache = folder.parent / "cache"
    assert (len(list(cache.glob("*.weights"))), list(cache.glob(".*"))) == (entries, [])
    assert sums == [f"{cutaway.load(folder).logits([4, 5]).sum()}"] * 4
