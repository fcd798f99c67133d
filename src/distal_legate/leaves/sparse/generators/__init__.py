"""Emits the LLVM code of the sparse leaves."""
