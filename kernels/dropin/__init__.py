"""Other libraries' interfaces, on this library's ops."""
