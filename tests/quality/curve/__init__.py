"""The curve of quality against speed for each index format."""
