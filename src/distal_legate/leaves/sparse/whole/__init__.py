"""Kernels on whole operands in one memory. Each call takes a piece of the work, by its number."""
