"""Runs the real command in a process of its own."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "cutaway"]


def cutaway(*arguments, status=0, stdin=b"", environment=None):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | (environment or {}),
        timeout=600,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def json_lines(*arguments, **options):
    return [json.loads(line) for line in cutaway(*arguments, "--json", **options).stdout.splitlines()]
