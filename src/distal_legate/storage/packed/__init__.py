"""Tensors that are stored packed or in cyclic order."""
