# Large storages are handed out again once PyTorch has let go of them, for the reason that the block cache keeps its blocks.

from cpython.ref cimport Py_REFCNT

cdef enum:
    SMALLEST_KEPT = 1 << 20
    FRESH_BYTES = 32 << 20  # from which malloc always maps new pages

cdef object count_users = torch._C._storage_Use_Count
# By address and size, oldest first. A thread pops the one that it looks at, so no lock is needed.
cdef dict kept_storages = {}


cdef idle_storage(size):
    """A kept one of this size that nothing else refers to, or None."""
    for key in reversed(list(kept_storages)):  # the newest is likeliest to be in cache
        if key[1] != size or (storage := kept_storages.pop(key, None)) is None:
            continue
        if count_users(key[0]) > 1 or Py_REFCNT(storage) > 1:
            kept_storages[key] = storage
        elif storage.nbytes() == size and storage.resizable() and not storage.is_shared():
            return storage


cdef new_storage(size):
    """None if there is no memory for it, even without the kept ones."""
    try:
        storage = torch.UntypedStorage(size, device=cpu)
    except (RuntimeError, OverflowError):
        if not kept_storages:
            return None
        kept_storages.clear()
        return new_storage(size)
    if size >= FRESH_BYTES:  # a fault for each small page would outlast the kernel
        advise_huge_pages(view_at(storage.data_ptr(), (size,), cnp.dtype("uint8"), (1,), storage))
    return storage


cdef keep_storage(storage, size):
    most_blocks, most_bytes = cache_limits()
    if size > most_bytes:
        return
    kept_storages[storage._cdata, size] = storage
    cdef list keys = list(kept_storages)
    while len(keys) > most_blocks or sum([key[1] for key in keys]) > most_bytes:
        kept_storages.pop(keys.pop(0), None)
