"""The moving and grouped statistics of numbagg, which xarray uses."""

import numbagg

from asv_benchmarks.graphs import GroupedStatistic
from asv_benchmarks.scans import Cumulative, Smoothed
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Rolling, Work


def entries(work: Work, job: Job) -> Entries:
    if isinstance(work, Rolling) and work.reducer == "nanmean":  # its moving variance has no ddof=0
        (x,), options = job.operands, {"window": work.length, "min_count": work.length // 2, "axis": 0}
        yield Entry("numbagg", lambda: numbagg.move_mean(x, **options))
    elif isinstance(work, GroupedStatistic) and work.reducer != "nanmedian":
        grouped, ddof = getattr(numbagg, f"group_{work.reducer}"), {"ddof": 0} if work.reducer == "nanstd" else {}
        yield Entry("numbagg", lambda: grouped(*job.operands, num_labels=work.groups, **ddof))
    elif isinstance(work, Cumulative) and work.reducer == "nanlast":
        yield Entry("numbagg", lambda: numbagg.ffill(job.operands[0], axis=0))
    elif isinstance(work, Smoothed):
        yield Entry("numbagg", lambda: numbagg.move_exp_nanmean(job.operands[0], alpha=work.alpha, axis=0))
