"""Compiled code: the runtime, the warm call path, and one module per kernel family and instruction set."""
