"""The kinds of array, and what is checked of their classes and their values."""
