"""Leaves: single-threaded kernels on plain arrays. They release the GIL."""
