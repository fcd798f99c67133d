"""Factorisations of matrices in one memory: recorded calls of LAPACK, and loops for tiny stacks."""
