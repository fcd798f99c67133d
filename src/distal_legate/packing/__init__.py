"""Tensors that are stored packed or in cyclic order, and the statements that use them."""
