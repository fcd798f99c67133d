"""Generated CUDA for sparse statements."""
