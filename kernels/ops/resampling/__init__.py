"""Values between the elements of an array, and distances within a mask."""
