"""Checks of the GPU backends. Only the standard library is needed, except by check/peers.py."""
