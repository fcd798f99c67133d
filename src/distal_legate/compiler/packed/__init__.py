"""A compiled schedule whose statement has a packed or cyclic tensor."""
