"""A moving mean and maximum over a Zarr array several times as large as the memory of the workers that compute it.

The same job then runs with `dask.array`'s own `sliding_window_view`, and the results are compared. That run has
no memory limit, since a view that moves between workers swells to `WINDOW` times its size.
"""

import argparse
import contextlib
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dask
import dask.array as da
import zarr
from distributed import Client, LocalCluster, progress

import adjoint_kernels as K

WINDOW, SENSORS, CHUNKS = 60, 2048, (2048, 1024)
WORKERS, WORKER_BYTES = 2, 320 * 10**6
REDUCERS = ("mean", "max")


def with_kernels(x: da.Array, reducer: str) -> da.Array:
    return K.reduce_window(x, reducer, WINDOW, axis=0)


def with_views(x: da.Array, reducer: str) -> da.Array:
    windows = da.lib.stride_tricks.sliding_window_view(x, WINDOW, axis=0, automatic_rechunk=False)
    return getattr(windows, reducer)(axis=-1)


@contextlib.contextmanager
def workers(limit: int | None) -> Iterator[Client]:
    options = {"threads_per_worker": 1, "memory_limit": limit, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=WORKERS, **options) as cluster, Client(cluster) as client:
        yield client


def store(client: Client, arrays: dict[Path, da.Array]) -> None:
    targets = [
        zarr.create_array(path, shape=x.shape, dtype=x.dtype, chunks=CHUNKS, compressors=None)
        for path, x in arrays.items()
    ]
    written = client.persist(da.store(list(arrays.values()), targets, lock=False, compute=False))
    progress(written)
    dask.compute(written)  # raises any error
    print()


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def run(moving: Callable[[da.Array, str], da.Array], folder: Path, limit: int | None) -> None:
    with workers(limit) as client:
        x, start = da.from_zarr(folder / "readings"), time.perf_counter()
        store(client, {folder / moving.__name__ / reducer: moving(x, reducer) for reducer in REDUCERS})
        seconds, peak = time.perf_counter() - start, max(client.run(peak_bytes).values())
    print(f"{moving.__name__}: {seconds:.1f} s, and at most {peak / 1e6:.0f} MB in a worker")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=2, help="the input's size; five times this is written")
    steps = max(round(parser.parse_args().gigabytes * 1e9 / 4 / SENSORS / CHUNKS[0]), 1) * CHUNKS[0]
    with tempfile.TemporaryDirectory() as name:
        folder, readings = Path(name), da.random.default_rng(0).random((steps, SENSORS), "float32", chunks=CHUNKS)
        print(f"{readings.nbytes / 1e9:.1f} GB of readings, for {WORKERS} workers of {WORKER_BYTES / 1e6:.0f} MB")
        with workers(WORKER_BYTES) as client:
            store(client, {folder / "readings": readings})
        run(with_kernels, folder, WORKER_BYTES)
        run(with_views, folder, None)
        for reducer in REDUCERS:
            ours, theirs = (da.from_zarr(folder / each / reducer) for each in ("with_kernels", "with_views"))
            difference = abs(ours - theirs).max().compute()
            print(f"the moving {reducer} differs by at most {difference:.1e}")
            if not difference <= 1e-5:
                raise SystemExit("the two results disagree")


if __name__ == "__main__":
    main()
