"""For the tests that start an interpreter and watch its threads and memory."""

import os
import sys

import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
with_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
with_plain_malloc = pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer has a heap")

# For a new interpreter: a threaded call of each family, with the value that all of its result has.
EACH_FAMILY = """
    import os
    x, index = np.ones((1024, 1024), "float32"), np.arange(1024)[::-1]
    calls = [
        (lambda: K.reduce_window(x, "sum", (9, 9)), 81),
        (lambda: K.max_pool(x[None, None], 2), 1),
        (lambda: K.segment_sum(x, index, 1024), 1),
        (lambda: K.fully_connected(x[:64], x), 1024),
        (lambda: K.sum(x, 0), 1024),
    ]
    def work():
        return all((call() == value).all() for call, value in calls)
"""
