"""The asv suite. asv imports every module of this package, with only NumPy installed beside the library.

`tools/` has no `__init__.py`, which is what keeps asv out of it.
"""
