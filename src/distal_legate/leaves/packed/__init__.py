"""Leaves on packed and cyclic arrays."""
