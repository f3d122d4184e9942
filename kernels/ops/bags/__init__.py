"""Embedding bags."""
