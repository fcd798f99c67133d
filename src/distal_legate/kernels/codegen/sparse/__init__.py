"""Generates loops over coordinate trees, for any product and any formats."""
