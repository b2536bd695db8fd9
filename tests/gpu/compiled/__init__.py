"""Checks the backend libraries of a build, without a GPU."""
