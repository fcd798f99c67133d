"""Sparse leaves as generated CUDA, with threads over stored positions."""
