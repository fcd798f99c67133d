"""Generators of the code between calls of LAPACK, and of the loops across stacks."""
