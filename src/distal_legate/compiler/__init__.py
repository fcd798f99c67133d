"""Turns operations on tensors into launches."""
