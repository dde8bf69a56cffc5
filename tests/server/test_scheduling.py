"""The engine's time is shared by the second, not by the step."""

import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from serving import PATIENCE, eventually

from cutaway.server import scheduling
from cutaway.server.registry import ServedModel
from cutaway.server.settings import Limits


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
        request = asyncio.create_task(served.run(job))
        await asyncio.to_thread(started.wait, PATIENCE)
        request.cancel()
        await asyncio.wait([request])
        dropped.set()

    asyncio.run(leave())
    served.close()
    assert reached == ["before"]
