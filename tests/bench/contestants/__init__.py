"""Attention libraries, each timed in a process of its own.

A library's module has `prepare(problem, variant)`, and runs in that library's environment.
"""
