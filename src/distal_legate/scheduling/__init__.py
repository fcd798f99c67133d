"""Concrete index notation: loop nests, and the checked commands that rewrite them."""
