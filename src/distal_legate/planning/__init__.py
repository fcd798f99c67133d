"""Lowers a loop nest to a plan, and a plan to launches. Bounds are computed on whole arrays."""
