"""Emits the LLVM code of the dense leaves."""
