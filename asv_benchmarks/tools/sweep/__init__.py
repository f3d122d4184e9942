"""Random calls of the drop-ins, many of them extreme, each timed beside the original."""
