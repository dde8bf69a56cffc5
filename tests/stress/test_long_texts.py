"""A text of 3 MB takes under 100 MB more memory than a short one, whatever is done with it.

The tokenizer's memory is not Python's, so the peak is that of a whole process, which runs this file.
"""

import gc
import io
import json
import subprocess
import sys
import tempfile
import warnings
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import pytest

import cutaway
from cutaway.cli.main import app

PROSE = (Path(__file__).parents[1] / "prose.txt").read_text().replace("\n", " ")
SMALL = "layers=1,width=8,heads=1,context=128"


class Enough(Exception):  # noqa: N818
    pass


def command(*arguments, text):
    """Runs a command in this process, with the text as a line of standard input."""
    source = [] if arguments[0] == "chat" else ["--input", "-"]
    output = io.TextIOWrapper(io.BytesIO())
    with tempfile.TemporaryFile("w+", encoding="utf-8") as sys.stdin:
        print(text, file=sys.stdin)
        sys.stdin.seek(0)
        with redirect_stdout(output), redirect_stderr(output), pytest.raises(SystemExit) as ended:
            app([*map(str, arguments), *source, "--threads", "1"], prog_name="cutaway")
    output.seek(0)
    if not ended.value.code:
        return "done"
    return "refused" if " tokens" in (said := output.read()) else said


def method(function, text):
    try:
        function(text)
    except cutaway.CutawayError as error:
        return "refused" if " tokens" in str(error) else str(error)
    except Enough:
        pass
    return "done"


def stop(scored, share):
    raise Enough


def jobs(folder):
    """By name: what to do with a text, and how that ends for a long one."""
    gpt, masked, labels = (folder / name for name in ("gpt", "masked", "labels"))
    decoder, encoder = cutaway.load(gpt, threads=1), cutaway.load(masked, threads=1)
    commands = {
        "refused": [
            ("embed", masked, "--too-long", "error"),
            ("classify", labels, "--too-long", "error"),
            ("score", gpt),
            ("score", masked),
            ("fill", masked),
            ("generate", gpt),
            ("chat", gpt),
            ("inspect", gpt),
        ],
        "done": [
            ("classify", labels, "--too-long", "truncate"),
            ("generate", gpt, "--truncate", "--max-tokens", "1"),
            ("chat", gpt, "--truncate", "--max-tokens", "1"),
        ],
    }
    for ending, lines in commands.items():
        for line in lines:
            yield " ".join(getattr(part, "name", part) for part in line), partial(command, *line), ending
    yield "trace", partial(method, decoder.trace), "refused"
    yield "a context", partial(method, lambda text: decoder.score("a", context=text)), "refused"
    yield "a pair", partial(method, partial(encoder.hidden, "a")), "refused"
    yield "perplexity", partial(method, partial(decoder.perplexity, progress=stop)), "done"
    yield "embed, in chunks", lambda text: method(encoder.embed, text[: len(text) // 3]), "done"
    yield "few tokens", lambda text: method(encoder.score, "a" * len(text)), "done"


def peak_megabytes():
    """Linux starts this count again when a program starts, which it does not for ru_maxrss."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def measure(folder):
    warnings.simplefilter("ignore")
    every = list(jobs(folder))
    short, long = "Some [MASK] text.", PROSE * (3_000_000 // len(PROSE)) + " [MASK]"
    for name, job, _ in every:
        assert (ended := job(text=short)) == "done", (name, ended)
    before, growth = peak_megabytes(), {}
    for name, job, ending in every:
        assert (ended := job(text=long)) == ending, (name, ended)
        growth[name] = round(peak_megabytes() - before)
        gc.collect()  # a caught error holds copies of the text, which must not count against the next job
    return growth


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
def test_truncating_chunking_or_refusing_three_megabytes_takes_little_memory(tmp_path):
    for name, model, tokenizer in [
        ("gpt", f"tiny-gpt:{SMALL},vocab=49152", "smollm2-135m-instruct"),
        ("masked", f"tiny-bert:{SMALL},vocab=30522", "bert-base-uncased"),
        ("labels", f"tiny-bert:{SMALL},vocab=30522,head=classify,classifier.labels=a|b", "bert-base-uncased"),
    ]:
        cutaway.create(model, tokenizer=tokenizer).save(tmp_path / name)
    done = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    growth = json.loads(done.stdout)
    assert max(growth.values()) < 100, growth


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]))))
