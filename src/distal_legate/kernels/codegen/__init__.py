"""Generators of LLVM vector code. Sizes, strides and loop orders are run-time arguments."""
