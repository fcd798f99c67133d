"""Sparse leaves: they describe a call to the code that `codegen.sparse` generates."""
