"""Factorisations of a matrix that is spread over a grid."""
