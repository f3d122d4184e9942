// The family's kernels. Each has a file of its own, which says what it reads of the problem and the schedule.
#pragma once
#include "index/problem.hpp"

// One of the quantiles that are wanted, and where its results start.
struct Layer {
    Quantile quantile;
    i64 offset;
};

Kernel* make_gather(const Problem& problem, const Schedule& schedule);
Kernel* make_turned_gather(const Problem& problem, const Schedule& schedule);

Kernel* make_private_tables(const Problem& problem, const Schedule& schedule);
Kernel* make_partition(const Problem& problem, const Schedule& schedule);
Kernel* make_sorted_scatter(const Problem& problem, const Schedule& schedule);
Kernel* make_segment_quantile(const Problem& problem, const Schedule& schedule, std::vector<Layer> layers);

Kernel* make_check(const Problem& problem, const Schedule& schedule);
Kernel* make_bag_reduction(const Problem& problem, const Schedule& schedule);
Kernel* make_bag_dots(const Problem& problem, const Schedule& schedule);
Kernel* make_edge_reduction(const Problem& problem, const Schedule& schedule);
Kernel* make_edge_dots(const Problem& problem, const Schedule& schedule);
Kernel* make_segment_softmax(const Problem& problem, const Schedule& schedule, bool log);
