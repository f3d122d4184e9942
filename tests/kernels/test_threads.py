"""How many threads a call uses."""

import os

import pytest
from support import python
from support.processes import on_linux

import adjoint_kernels as K
from adjoint_kernels.backends.thread_count import usable_cores
from adjoint_kernels.pyx import runtime


@pytest.mark.parametrize(
    ("environment", "printed"),
    [
        ({"KERNELS_NUM_THREADS": " 3 ", "OMP_NUM_THREADS": "1"}, "3"),
        ({"KERNELS_NUM_THREADS": "", "OMP_NUM_THREADS": "5,2"}, "5"),
        ({"KERNELS_NUM_THREADS": "many"}, "KERNELS_NUM_THREADS must be a positive integer, not 'many'"),
    ],
)
def test_the_thread_count_comes_from_the_environment(environment, printed):
    assert python("print(K.get_num_threads())", **environment).endswith(printed)


@on_linux
@pytest.mark.parametrize(
    ("files", "limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_a_container_quota_limits_the_default(tmp_path, monkeypatch, files, limited):
    monkeypatch.setattr(runtime, "allowed_cores", lambda: 6)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(str(tmp_path)) == (1 if limited else 6)


@on_linux
def test_the_default_is_the_cores_that_the_process_may_use():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(K.get_num_threads())"
    assert python(code) == "1"
    assert runtime.allowed_cores() == len(os.sched_getaffinity(0))


def test_threadpoolctl_limits_are_obeyed():
    code = """
        import threadpoolctl
        with threadpoolctl.threadpool_limits(1):
            print(K.get_num_threads())
        print(K.get_num_threads())
    """
    assert python(code, OMP_NUM_THREADS="4").split() == ["1", "4"]


@pytest.mark.parametrize(("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError)])
def test_bad_thread_counts(count, error):
    with pytest.raises(error, match="n must be"):
        K.set_num_threads(count)
