"""Generated calls of every public function, checked against the reference backend. See `make fuzz ARGS=--help`."""
