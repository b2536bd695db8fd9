"""Writes the raw Rust, Go and Python bindings from the public headers."""
