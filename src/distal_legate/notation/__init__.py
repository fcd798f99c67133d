"""Frozen values: indices, expressions, statements, machines and distributions."""
