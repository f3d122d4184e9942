"""Plans gathers, scatters and bags."""
