"""Wherever Ctrl-C or SIGTERM strikes, no draft and no empty journal is left, and no finished work is lost."""

import gc
import os
import sys
from contextlib import suppress
from itertools import count

import pytest

from cutaway.cli.journal import Batch, open_journal
from cutaway.io.saving import write

# A file that is interrupted just as it opens is closed by the garbage collector, which warns of it.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def interrupted(work, moment):
    """Whether the work lasted until that moment, at which it gets the exception that SIGTERM raises.

    Python runs a signal's handler as a function begins and as a built-in one returns, so those are counted.
    """
    moments, struck = count(), []

    def strike(frame, event, argument):
        # An exception is lost in a generator that is only being thrown away, as those of glob are.
        is_ours = frame.f_globals.get("__name__", "").startswith(("cutaway", "contextlib", "shutil"))
        if event in ("call", "c_return") and is_ours and next(moments) == moment:
            struck.append(moment)
            raise SystemExit(143)

    with suppress(SystemExit):
        sys.setprofile(strike)
        try:
            work()
        finally:
            sys.setprofile(None)
    gc.collect(0)
    return bool(struck)


def at_every_moment(work):
    moment = 0
    while interrupted(work, moment):
        yield moment
        moment += 1
    assert moment > 20


def test_a_journal_with_no_rows_is_never_left_behind(tmp_path):
    def work():
        with open_journal(tmp_path / "out.csv") as journal:
            journal.start({"the command": "embed"})

    for moment in at_every_moment(work):
        assert os.listdir(tmp_path) == [], moment


def test_a_journal_with_rows_is_never_lost(tmp_path):
    def kept():
        with open_journal(tmp_path / "out.csv") as journal:
            return list(journal)

    with open_journal(tmp_path / "out.csv") as journal:
        journal.start({})
        journal.add(Batch("digest", ["entry"], [None], [False]))
    for moment in at_every_moment(kept):
        assert kept() == ["entry"], moment


def test_a_file_is_replaced_whole_or_not_at_all_and_leaves_no_draft(tmp_path):
    (path := tmp_path / "out.csv").write_bytes(b"old")
    for moment in at_every_moment(lambda: write(path, b"new")):
        assert os.listdir(tmp_path) == ["out.csv"], moment
        assert path.read_bytes() in (b"old", b"new")
        path.write_bytes(b"old")
