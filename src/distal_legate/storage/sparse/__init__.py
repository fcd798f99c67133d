"""Tensors that are stored as coordinate trees."""
