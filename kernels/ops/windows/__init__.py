"""Windowed reductions and pools."""
