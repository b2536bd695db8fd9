"""Qualifies a GPU: `./run` in the folder that tests/gpu/bundle.py writes."""
