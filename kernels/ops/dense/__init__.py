"""The fully-connected layer, and sums over axes."""
