"""Measures what a compressed cache does to a real model's predictions: python -m tests.quality"""
