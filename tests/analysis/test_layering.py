"""Computing does not depend on presenting."""

import subprocess
import sys

SCRIPT = """
import sys, cutaway
model = cutaway.create("tiny-gpt:layers=1,vocab=9,experts=2")
results = [model.trace([1, 2]).heat_map("embed"), model.lens([1, 2]), model.contributions([1, 2]),
           model.routing([1, 2]), model.patch([1, 2], [3, 2], 1, 2), cutaway.cost(model)]
print(any(name.startswith("cutaway.views") for name in sys.modules))
print(all(len(result.text()) > 50 for result in results))
"""


def test_results_are_computed_without_the_views_and_find_them_when_asked():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["False", "True"]
