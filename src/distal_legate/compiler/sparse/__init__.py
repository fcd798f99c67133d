"""A compiled schedule whose statement has a sparse tensor."""
