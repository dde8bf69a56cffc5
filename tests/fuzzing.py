"""A fuzzing test lets its input be refused, so it must also show that not every input was."""

import warnings
from collections import defaultdict
from contextlib import contextmanager
from functools import wraps

from cutaway import CutawayError

_accepted = defaultdict(list)  # for each kind of attempt in the running test, whether each one worked


@contextmanager
def refused_or_done(kind="input"):
    """An attempt, which may end in a CutawayError and in no other."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            yield
        except CutawayError:
            _accepted[kind].append(False)
        else:
            _accepted[kind].append(True)


def accepts_at_least(share):
    """Goes above `given`. Of each kind of attempt, this share must work over all the examples."""

    def decorate(test):
        @wraps(test)
        def counted(*arguments, **fixtures):
            _accepted.clear()
            test(*arguments, **fixtures)
            shares = {kind: sum(worked) / len(worked) for kind, worked in _accepted.items()}
            assert shares and min(shares.values()) >= share, f"Too few inputs were accepted: {shares}"

        return counted

    return decorate
