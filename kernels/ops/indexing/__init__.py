"""Gathers, scatters and segment reductions."""
