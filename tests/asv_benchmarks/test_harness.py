"""The benchmark harness: what it skips, what it refuses, and what it reports. `make bench-check` runs the suite."""

import numpy as np
import pytest

import adjoint_kernels as K
from asv_benchmarks import draws
from asv_benchmarks.measures import Timed, Trial, UnavailableError
from asv_benchmarks.tools import compare, dashboard, race, report
from asv_benchmarks.tools.airspeed import Outcome
from asv_benchmarks.tools.peers import Entry
from asv_benchmarks.tools.report import OURS, Standing
from asv_benchmarks.work import Job, Linear, Moving, Pool

MOVING_MAX = Moving((20,), "max", 3)


class Given(Timed):
    def trial(self, trial):
        return trial


def test_a_backend_that_is_unavailable_is_skipped_and_never_replaced():
    with pytest.raises(UnavailableError, match="cannot use backend 'absent'"):
        Given().setup(Trial(MOVING_MAX, backend="absent"))


def test_more_threads_than_there_are_is_skipped():
    with pytest.raises(UnavailableError, match="threads"):
        Given().setup(Trial(MOVING_MAX, threads=K.get_num_threads() + 1))


def test_a_commit_that_lacks_the_op_is_skipped(monkeypatch):
    monkeypatch.delattr(K, "reduce_window")
    monkeypatch.delattr(K, "__getattr__")  # it would import the op again
    with pytest.raises(NotImplementedError, match="this commit has no reduce_window"):
        Given().setup(Trial(MOVING_MAX, "reference"))
    assert K.explain(K.sum, np.ones(3)).backend == "cpu"


def test_settings_hold_from_setup_to_teardown():
    suite, trial, threads = Given(), Trial(MOVING_MAX, "reference", threads=1), K.get_num_threads()
    suite.setup(trial)
    during = K.explain(K.sum, np.ones(3)).backend, K.get_num_threads()
    suite.teardown(trial)
    assert during == ("reference", 1)
    assert (K.explain(K.sum, np.ones(3)).backend, K.get_num_threads()) == ("cpu", threads)


def test_throughput_counts_operands_results_and_gradients():
    assert Job(Pool((1, 2, 4, 4), "max", 2, 2, indices=True)).bytes_moved() == 32 * 4 + 8 * (4 + 8)
    assert Job(Linear((2, 3), 5, gradient=True)).bytes_moved() == 2 * 4 * (6 + 15 + 5 + 10)


@pytest.mark.parametrize(
    ("theirs", "exact"),
    [
        ([1.0, 2.0000001], True),
        ([1.0, 2.1], False),
        ([1.0, np.nan], False),
        ([[1.0, 2.0]], False),
        (([1.0, 2.0], [0, 1]), False),
    ],
)
def test_a_peer_that_disagrees_is_refused(theirs, exact):
    result = tuple(map(np.array, theirs)) if isinstance(theirs, tuple) else np.array(theirs)
    with pytest.raises(race.DisagreementError, match="Peer"):
        race.check(Entry("Peer", lambda: result), np.array([1.0, 2.0]), exact)


def test_the_speedup_is_over_the_fastest_peer_by_median():
    runs = [Standing({OURS: ours, "A": a, "B": b}) for ours, a, b in [(1, 9, 1), (2, 6, 8), (9, 5, 7)]]
    standing = Standing.median(runs)
    assert (standing.peers, standing.speedup) == (["A", "B"], 3)


def test_the_summary_gives_geometric_means_and_losses():
    standings = {"tiny/linear": Standing({OURS: 2, "A": 1}), "tiny/moving-max": Standing({OURS: 1, "A": 8})}
    assert report.summary(standings).endswith("| tiny | 2 | 2.00x | 0.50x | 8.00x | 50% |")


def test_only_the_marked_region_of_the_page_is_rewritten():
    page = report.with_tables(report.with_tables("Before\n", "drawn", "old") + "After\n", "fixed", "other")
    assert report.with_tables(page, "drawn", r"new \1") == page.replace("old", r"new \1")


def test_a_draw_depends_on_its_name_and_the_seed_alone():
    assert draws.drawn(2, seed=5).items() < draws.drawn(3, seed=5).items()
    assert not draws.drawn(2, seed=5).items() & draws.drawn(2, seed=6).items()


def test_the_dashboard_loads_local_scripts_or_says_which_it_lacks():
    tag = '<script src="https://example.org/2.19.0/md5.min.js" integrity="sha512-8p=="></script>'
    assert dashboard.with_local_scripts(tag) == '<script src="vendor/blueimp-md5/js/md5.min.js"></script>'
    with pytest.raises(SystemExit, match=r"other\.js"):
        dashboard.with_local_scripts('<script src="https://example.org/other.js"></script>')


def comparisons(*tables):
    """Stands in for asv. Each table gives a benchmark's name the mark of its change."""
    outcomes = iter(tables)

    def run(option):
        marks = next(outcomes)
        rows = (f"| {mark}   | 1ms | 2ms |  2 | {name}   |\n" for name, mark in marks.items())
        return Outcome(int("+" in marks.values()), "".join(rows))

    return run


def test_only_a_regression_that_shows_every_time_counts():
    slow, noisy = "families.Axes.time_call('bias-gradient')", "overhead.Call.time_call('linear', 'forward')"
    tables = {slow: "+", noisy: "+"}, {slow: "+", noisy: "-"}, {slow: "+", noisy: "+"}
    assert compare.lasting_regressions(comparisons(*tables), "") == [slow]
    assert compare.lasting_regressions(comparisons({noisy: "+"}, {}), "") == []


def test_a_comparison_that_breaks_is_a_failure():
    with pytest.raises(SystemExit, match="2"):
        compare.lasting_regressions(lambda option: Outcome(2, "Traceback"), "")
