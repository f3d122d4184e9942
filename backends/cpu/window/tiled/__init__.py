"""Plans the window kernels that work on padded tiles: for footprints, borders, statistics and correlations."""
