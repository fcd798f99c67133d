"""Emits the LLVM code of the elementwise leaves."""
