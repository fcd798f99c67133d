"""Leaves that an array library runs: CuPy on a GPU, or cuPyNumeric."""
