"""The grouped and the rolling statistics of pandas, and its scans."""

import numpy as np
import pandas

from asv_benchmarks.graphs import GroupedStatistic
from asv_benchmarks.ranges import Trailing
from asv_benchmarks.scans import Cumulative, Smoothed
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Rolling, Work


def entries(work: Work, job: Job) -> Entries:
    if isinstance(work, GroupedStatistic):
        values, ids = job.operands
        series, groups = pandas.Series(values), pandas.Categorical.from_codes(ids, range(work.groups))
        method, options = work.reducer.removeprefix("nan"), {"ddof": 0} if work.reducer == "nanstd" else {}
        yield Entry("pandas", lambda: series.groupby(groups, observed=False).agg(method, **options).to_numpy())
    elif isinstance(work, Cumulative) and len(work.shape) <= 2:
        table, method = pandas.DataFrame(job.operands[0]), {"nanlast": "ffill"}.get(work.reducer, f"cum{work.reducer}")
        yield Entry(
            "pandas",
            lambda: getattr(table.groupby(job.operands[1], sort=False) if work.groups else table, method)(),
            lambda found: found.to_numpy().reshape(work.shape),
        )
    elif isinstance(work, Rolling) and work.reducer == "rank":
        windows = pandas.Series(job.operands[0]).rolling(work.length, work.length // 2)
        yield Entry("pandas", lambda: windows.rank().to_numpy())
    elif isinstance(work, Smoothed):
        series = pandas.Series(job.operands[0])
        yield Entry("pandas", lambda: series.ewm(alpha=work.alpha).mean().to_numpy())
    elif isinstance(work, Trailing):
        values, times, ids = job.operands
        timed, places = pandas.Series(values, times.view("datetime64[ns]")), np.argsort(np.argsort(ids, kind="stable"))
        window, method, options = f"{work.seconds}s", work.reducer, {"ddof": 0} if work.reducer == "std" else {}
        yield Entry(
            "pandas",
            lambda: getattr((timed.groupby(ids) if work.groups > 1 else timed).rolling(window), method)(**options),
            lambda result: result.to_numpy()[places],
        )
