"""Products of dense arrays: GETT, the BLAS and loops."""
