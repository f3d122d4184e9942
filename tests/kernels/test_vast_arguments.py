"""A vast argument with a small array gives a result or a clear refusal, without first using much time or memory."""

from support import python
from support.processes import on_linux, with_plain_malloc

SET_UP = """
    import datetime, resource, scipy.ndimage
    from adjoint_kernels.dropin import bottleneck, ndimage, torch_scatter
    x, line, labels = np.arange(168.0).reshape(12, 14), np.arange(14.0), np.arange(14) // 3
    points, matrix, ring = np.ones((2, 5)), np.eye(2, 3), [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    def pulled(op, *args, **options):
        result, pullback = K.vjp(op, *args, **options)
        return pullback(result)
    def patched(function, *args):
        with K.patch("scipy", always=True) as patch:
            function(*args)
        assert not any(taken for taken, _ in patch.report(raw=True).values())
    def sizes():
        return [int(pages) * resource.getpagesize() for pages in open("/proc/self/statm").read().split()]
    def check(call):
        try:
            eval(call)
            print("result")
        except Exception as error:
            print(type(error).__name__)
        peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) << 10
        assert peak < resident + 2**27, call
    mapped, resident, *_ = sizes()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30, resource.RLIM_INFINITY))
"""
CALLS = {
    "result": [
        "pulled(K.reduce, x, 'var', 0, min_count=10**18, ddof=10**18)",
        "pulled(K.scan, line, 'prod', by=labels * 10**18, min_count=10**18)",
        "pulled(K.exponential_mean, line, 1e-300, min_count=10**18)",
        "pulled(K.reduce_ranges, line, 'median', K.rolling_ranges(10**18, by=labels))",
        "K.rolling_ranges(10**400, times=line)",
        "K.rolling_ranges(datetime.timedelta.max, times=labels.astype('M8[s]'))",
        "pulled(K.reduce_window, line, 'skew', 10**18, padding='same')",
        "pulled(K.reduce_window, line, K.Quantile([0.2, 0.7]), 3, padding='same', window_dilation=10**12)",
        "K.reduce_window(line, 'rank', 10**18, padding='causal')",
        "pulled(K.sample, x, points * 1e300, order=3, pad_mode='wrap')",
        "pulled(K.resize, x, (0, 10**18))",
        "K.jvp(K.warp, (x, matrix), x, matrix, (0, 10**18))",
        "K.distance_transform(x, 1e300)",
        "ndimage.shift(x, 1e18, mode='wrap')",
        "ndimage.rotate(x, 1e308)",
        "ndimage.extrema(x, labels * 10**18, [0, 10**18])",
        "ndimage.binary_opening(x, iterations=10**12)",
        "ndimage.binary_dilation(x == 0, ring, 10**12)",
        "bottleneck.push(line, 10**18)",
        "torch_scatter.segment_csr(line, np.array([0, 3, 10**18]), reduce='mean')",
        "patched(scipy.ndimage.gaussian_filter, x[:2, :2], 1e5)",
    ],
    "MemoryError": [
        "K.resize(x, (10**6, 10**6), order=3)",
        "K.warp(x, matrix, (10**6, 10**6))",
        "K.sample_transpose(1, points, (10**6, 10**6), order=3)",
        "K.segment_reduce((line, line), labels, 10**13, 'cov')",
        "ndimage.zoom(x, 1e6)",
        "ndimage.uniform_filter(x, 10**9)",
        "ndimage.generate_binary_structure(30, 1)",
        "torch_scatter.scatter_std(line, labels, dim_size=10**13)",
        "torch_scatter.gather_csr(line[:2], np.array([0, 3, 10**13]))",
    ],
    "ValueError": [
        "K.resize(x, (10**18, 10**18))",
        "K.sample(x, points, order=10**9)",
        "K.reduce_ranges(line, 'sum', K.Ranges([0], [10**18]))",
        "ndimage.gaussian_laplace(x, 1e9)",
        "ndimage.generate_binary_structure(10**9, 1)",
        "ndimage.binary_dilation(x == 0, ring, -1)",
        "bottleneck.move_rank(line, 10**18)",
    ],
}


@on_linux
@with_plain_malloc
def test_each_ends_soon_under_a_cap_on_memory():
    wanted = {call: outcome for outcome, calls in CALLS.items() for call in calls}
    printed = python(f"{SET_UP}    for call in {list(wanted)}: check(call)", MALLOC_ARENA_MAX="1").splitlines()
    assert len(printed) == len(wanted), printed
    assert dict(zip(wanted, printed, strict=True)) == wanted
