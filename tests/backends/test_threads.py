"""The size of the pool, and sharing it among threads and across a fork."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import cutaway
from cutaway.backends.threads import available_threads


@pytest.mark.parametrize(
    ("files", "ranks", "expected"),
    [
        ({}, "1", 64),
        ({"sys/fs/cgroup/cpu.max": "150000 100000"}, "1", 1),
        ({"sys/fs/cgroup/cpu.max": "20000 100000"}, "1", 1),
        ({"sys/fs/cgroup/cpu.max": "max 100000"}, "4", 16),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "450000", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
            "1",
            4,
        ),
        (
            {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"},
            "1",
            64,
        ),
        ({"proc/self/cgroup": "0::/jobs/mine", "sys/fs/cgroup/jobs/cpu.max": "600000 100000"}, "2", 3),
        ({"proc/self/cgroup": "0::/my jobs/a", "sys/fs/cgroup/my jobs/cpu.max": "600000 100000"}, "1", 6),
    ],
)
def test_threads_fit_affinity_and_quota(tmp_path, monkeypatch, files, ranks, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_threads(tmp_path) == expected


@pytest.mark.parametrize(
    ("launcher", "rank", "expected"),
    [(64, 16, 16), (64, 32, 16), (64, 4, 4), (8, 8, 2)],
    ids=["its own cores", "a NUMA node for two", "fewer than its share", "the whole job is bound"],
)
def test_cores_that_a_launcher_has_divided_are_not_divided_again(
    tmp_path, monkeypatch, launcher, rank, expected
):
    monkeypatch.setattr(
        os, "sched_getaffinity", lambda process: range(launcher if process else rank), raising=False
    )
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert available_threads(tmp_path) == expected


def test_eight_threads_can_share_a_model():
    model = cutaway.create("tiny-gpt:layers=2,width=32", tokenizer="gpt2", threads=4)

    def run(seed):
        return model.generate("word " * (seed + 1), max_tokens=5 + seed, seed=seed)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(24))) == [run(seed) for seed in range(24)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_child_can_run_even_if_it_was_forked_in_the_middle_of_a_step(backend):
    script = """
import os, signal, sys, threading, numpy, cutaway
model = cutaway.create("tiny-gpt:vocab=500", threads=2, backend=sys.argv[1])
run = lambda: model.logits(range(100))
expected = run()
if sys.argv[1] == "native":  # PyTorch makes no such promise
    threading.Thread(target=lambda: [run() for _ in range(300)], daemon=True).start()
for _ in range(10):
    if os.fork() == 0:
        signal.alarm(30)
        os._exit(not numpy.allclose(run(), expected, atol=1e-5))
    assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script, backend], check=True, timeout=120)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_threads_may_run_different_tasks_on_one_model(backend):
    model = cutaway.create("tiny-gpt:layers=2,width=16,vocab=50,experts=3", backend=backend, threads=2)
    tasks = [
        lambda ids: model.logits(ids).tolist(),
        lambda ids: model.trace(ids, "blocks.*.attn.weights")["blocks.1.attn.weights"].tolist(),
        lambda ids: model.trace(
            ids, "head", edits={"blocks.0.ffn.route": lambda old: old[:, ::-1]}
        ).logits.tolist(),
        lambda ids: model.generate(ids, max_tokens=4, seed=0),
        lambda ids: model.perplexity(ids, window=4),
    ]

    def run(index):
        return tasks[index % 5](list(range(2 + index)))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(run, range(30)))
    finally:
        sys.setswitchinterval(interval)
    assert together == list(map(run, range(30)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_engine_makes_do_with_the_threads_that_it_can_start():
    script = """
import os, resource, numpy, cutaway
few, many = (cutaway.create("tiny-gpt:layers=1,width=64,vocab=500", threads=count) for count in (1, 64))
expected, before = few.logits(range(100)), len(os.listdir("/proc/self/task"))
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 20_000_000,) * 2)  # too little for their stacks
assert numpy.array_equal(many.logits(range(100)), expected)
assert len(os.listdir("/proc/self/task")) - before < 16
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
