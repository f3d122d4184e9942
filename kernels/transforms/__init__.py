"""The functions that take an op: `vjp`, `jvp` and `explain`."""
