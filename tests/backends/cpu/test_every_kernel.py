"""Each cpu kernel is forced on every conformance case that it accepts, at several thread counts."""

import pytest
from support import TINY_MACHINE, threads

from adjoint_kernels.backends.cpu import KERNELS, CpuBackend
from adjoint_kernels.plugin import Plan
from adjoint_kernels.testing import check_backend, check_case, select_cases

PRIMITIVES = {
    "window": "WindowReduce",
    "correlation": "Correlate WindowDots",
    "gather": "Gather",
    "scatter": "Scatter",
    "bags": "BagReduce BagScatter BagDots",
    "graphs": "EdgeReduce EdgeDots SegmentSoftmax",
    "ranges": "GroupOrder Trailing RangeReduce",
    "dense": "Matmul",
    "axes": "AxisReduce",
    "resample": "Sample SampleSlopes Deposit Resize Distances",
    "scan": "Scan Recurrence ExponentialMean",
}
MOST_CASES = 150


class Forced(CpuBackend):
    """It keeps the bits of each run of its kernel, and declines a case that the kernel does not accept."""

    def __init__(self, isa, family, kernel):
        super().__init__(isa, TINY_MACHINE, kernel)
        self.names, self.kernel, self.bits = KERNELS[family], kernel, []

    def plan(self, task):
        algorithm, run = super().plan(task)
        if max(filter(algorithm.startswith, self.names), key=len, default="") != self.kernel:
            return Plan(algorithm, run) if self.bits else None  # a case that it has run may need another kernel too

        def run_and_keep(*arrays):
            run(*arrays)
            # Which NaN comes out is no part of the contract.
            self.bits.append([(x[x == x].tobytes(), (x != x).tobytes()) for x in arrays[len(task.operands) :]])

        return Plan(algorithm, run_and_keep)


@pytest.mark.parametrize(("family", "kernel"), [(family, name) for family, names in KERNELS.items() for name in names])
def test_it_runs_and_gives_the_same_right_bits_at_any_thread_count(cpu, rng, family, kernel):
    cases = [case for word in PRIMITIVES[family].split() for case in select_cases(word, skip="large known")]
    ran = 0
    for place in rng.permutation(len(cases)):
        bits = []
        for count in (1, 2, 8, 32):
            backend = Forced(cpu, family, kernel)
            with threads(count):
                outcome = check_case(backend, cases[place])
            assert outcome.status != "failed", f"at {count} threads, {outcome}"
            bits.append(backend.bits)
            if not backend.bits:
                break
        assert all(each == bits[0] for each in bits), cases[place].name
        if (ran := ran + bool(bits[0])) == MOST_CASES:
            break
    lacks_instruction = {
        "several rows to a vector": cpu == "baseline",
        "one pass that permutes taps into lanes": not backend.target.compiled("window").HAS_PERMUTES,
        "one fused pass with a plane in each lane": not backend.target.compiled("window").HAS_PERMUTES,
        "register tiles of bfloat16 pairs": not backend.target.compiled("dense").has_pair_tiles(),
    }
    assert ran or lacks_instruction[kernel]


def test_the_planners_own_choices_on_a_tiny_machine(cpu):
    report = check_backend(CpuBackend(cpu, TINY_MACHINE), skip="large")
    assert report, str(report)
