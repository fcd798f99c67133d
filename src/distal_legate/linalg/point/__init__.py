"""Factorisations of matrices that each fit on one point."""
