"""Plans statements with sparse tensors, from the patterns that those have."""
