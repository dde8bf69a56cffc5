"""The engine's time is shared by the second, and its batch and cache so that no request is kept out."""

import asyncio
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from serving import PATIENCE, eventually

from cutaway.server import scheduling
from cutaway.server.batcher import Batcher
from cutaway.server.registry import ServedModel
from cutaway.server.settings import Limits
from cutaway.tasks.generation.generate import Generation
from cutaway.tasks.generation.prefixes import Owner


def test_one_long_step_buys_another_account_many_short_ones(monkeypatch):
    steps = []  # their lengths, on a clock that only they move
    monkeypatch.setattr(scheduling, "time", SimpleNamespace(monotonic=lambda: sum(steps)))
    shared, slow, fast = scheduling.FairLock(), scheduling.TimeAccount(), scheduling.TimeAccount()

    def step(account, seconds):
        with shared.take(account):
            steps.append(seconds)

    threads = [threading.Thread(target=step, args=one) for one in [(slow, 4)] * 3 + [(fast, 1)] * 8]
    with shared.take(scheduling.TimeAccount()):
        for count, thread in enumerate(threads, 1):
            thread.start()
            eventually(lambda count=count: len(shared._waiting) == count)
    for thread in threads:
        thread.join()
    assert steps == [4, 1, 1, 1, 1, 4, 1, 1, 1, 1, 4]


class Sequence:
    """Stands in for a generation that needs that many tokens of cache."""

    done, token_ids, window = False, (), ()

    def __init__(self, max_length):
        self.max_length = max_length


def joining(line, running, *lengths):
    """A request for sequences of these lengths joins the line, and all that may start do so."""
    submission = scheduling.Submission([*map(Sequence, lengths)], print, streaming=False)
    line.join(submission, running)
    list(line.admit(running))
    return submission


@pytest.mark.parametrize(("length", "started"), [(1, 24), (100, 7)], ids=["batch", "cache"])
def test_many_samples_leave_room_for_a_newcomer(length, started):
    line, running = scheduling.WaitingLine(room=1000), {}
    joining(line, running, *[length] * 128)
    assert len(running) == started
    assert not joining(line, running, 200).waiting


def test_small_requests_overtake_a_large_one_but_never_delay_it():
    line, running = scheduling.WaitingLine(room=1000), {}
    joining(line, running, 500)
    (oldest,) = running
    large = joining(line, running, 700)
    assert [bool(joining(line, running, 200).waiting) for _ in range(2)] == [False, True]
    assert large.waiting
    del running[oldest]
    list(line.admit(running))
    assert not large.waiting


def test_requests_take_turns_when_only_one_sequence_fits():
    line, running, order = scheduling.WaitingLine(room=1000), {}, []
    many, few = joining(line, running, *[900] * 4), joining(line, running, 900)
    while running:
        order.append(running.popitem()[1])
        list(line.admit(running))
    assert order == [many, many, few, many, many]


def test_a_sequence_that_fills_the_cache_is_paused_for_another_and_gives_the_same_text(local, monkeypatch):
    monkeypatch.setattr(scheduling, "_PATIENCE", 0)
    model, lock, ended = local["lab/gpt"], scheduling.FairLock(), []
    options = {"seed": 3, "ignore_eos": True, "frequency_penalty": 1}
    batcher = Batcher(model, lock, cache_bytes=100 * 512)
    with lock.take(scheduling.TimeAccount()):  # so that both are waiting before the first step
        for tokens in (68, 3):
            one = Generation(model._runner, [1] * 32, options | {"max_tokens": tokens}, owner=Owner())
            batcher.submit(scheduling.Submission([one], partial(ended.append, one), streaming=False))
    eventually(lambda: len(ended) == 2)
    batcher.close()
    expected = [model.generate([1] * 32, max_tokens=tokens, **options) for tokens in (3, 68)]
    assert [one.completion() for one in ended] == expected
    assert (batcher.steps, ended[1].reused_tokens) == (68 + 3, 0)


@pytest.mark.parametrize("kind", ["run", "resume"])
def test_a_job_that_is_dropped_takes_no_further_step_of_any_kind(local, kind):
    served, reached = ServedModel("gpt", local["lab/gpt"], Limits(), scheduling.FairLock()), []
    started, dropped = threading.Event(), threading.Event()

    def job(model):
        started.set()
        dropped.wait(PATIENCE)
        reached.append("before")
        if kind == "run":
            model.logits([1])
        else:
            model._backend.resume("blocks.1", np.ones((1, 32), np.float32), "head")
        reached.append("after")

    async def leave():
        request = asyncio.create_task(served.run_job(job))
        await asyncio.to_thread(started.wait, PATIENCE)
        request.cancel()
        await asyncio.wait([request])
        dropped.set()

    asyncio.run(leave())
    served.close()
    assert reached == ["before"]
