"""Plans the window kernel that takes a pass for each axis."""
