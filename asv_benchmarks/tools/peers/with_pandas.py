"""The grouped statistics of pandas."""

import pandas

from asv_benchmarks.graphs import GroupedStatistic
from asv_benchmarks.tools.peers import Entries, Entry
from asv_benchmarks.work import Job, Work


def entries(work: Work, job: Job) -> Entries:
    if isinstance(work, GroupedStatistic):
        values, ids = job.operands
        series, groups = pandas.Series(values), pandas.Categorical.from_codes(ids, range(work.groups))
        method, options = work.reducer.removeprefix("nan"), {"ddof": 0} if work.reducer == "nanstd" else {}
        yield Entry("pandas", lambda: series.groupby(groups, observed=False).agg(method, **options).to_numpy())
