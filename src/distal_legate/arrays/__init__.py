"""Array functions: the namespace of the array API standard, and what NumPy's dispatch reaches."""
