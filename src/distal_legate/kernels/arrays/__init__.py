"""Leaves made of an array library's calls: CuPy's in a GPU task, or cuPyNumeric's outside tasks."""
