# What is kept from call to call for each shape: checked calls, plans and the operations that rules derive.
#
# All of it shares one budget. Beyond that, items go at random: if the oldest went, a loop over one shape too many would
# never find any.

from libcpp.atomic cimport atomic

cdef extern from "<random>" namespace "std":
    cdef cppclass minstd_rand:
        Py_ssize_t operator()()

cdef enum:
    KEPT_BYTES = 64 << 20
    FEWEST_KEPT = 1024  # items, however large their kernels' tables are
    PLAN_BYTES = 4096  # what a plan takes with its description, apart from any tables
    ITEM_BYTES = 1536  # and any other item

cdef atomic[Py_ssize_t] kept_bytes  # of the items, and of the tables of every kernel that lives
cdef list kept = []
cdef minstd_rand draw
# Stands in for the GIL over those two. Nothing runs Python code or waits while it is held, which would release it.
cdef object guard = object()


def keep(dict cache, key, value, bint holds_plan):
    """`cache[key] = value`, for as long as there is room."""
    cdef Py_ssize_t size = PLAN_BYTES if holds_plan else ITEM_BYTES
    while kept_bytes.load() + size > KEPT_BYTES and len(kept) >= FEWEST_KEPT:
        drop_any()
    cache[key] = value
    item = cache, key, size
    with cython.critical_section(guard):
        kept.append(item)
    kept_bytes.fetch_add(size)


cdef drop_any():
    cdef Py_ssize_t last, place
    with cython.critical_section(guard):
        last = len(kept) - 1
        if last < 0:
            return
        place = draw() % len(kept)
        kept[place], kept[last] = kept[last], kept[place]
        item = kept.pop()
    cache, key, size = item
    kept_bytes.fetch_sub(size)
    cache.pop(key, None)


def forget():
    """Drop every item."""
    while kept:
        drop_any()


@cython.final
cdef class per_operation:
    """Keeps the results of a function whose first argument is an operation, and whose others can be hashed."""

    cdef object function
    cdef dict results
    cdef bint makes_plans

    def __cinit__(self, function, bint makes_plans=False):
        self.function, self.results, self.makes_plans = function, {}, makes_plans

    def __call__(self, *args):
        key = (type(args[0]), args)  # named tuples of two classes can be equal
        result = self.results.get(key, self)
        if result is self:
            result = self.function(*args)
            keep(self.results, key, result, self.makes_plans)
        return result
