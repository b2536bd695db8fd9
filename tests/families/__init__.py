"""Compares every causal family of transformers with eager attention."""
