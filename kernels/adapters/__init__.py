"""Other libraries' arrays. Each adapter is imported only once a caller has shown one of its arrays."""
