"""Plans the window kernels that take one pass, straight from the source."""
