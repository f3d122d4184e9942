"""Windows whose bounds are data: by time, by group, or as given."""
