"""Compares the headers' ABI with the committed baseline."""
