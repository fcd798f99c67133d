"""Emits the LLVM code of the packed leaves."""
