"""Functions of single elements, and their reductions."""
