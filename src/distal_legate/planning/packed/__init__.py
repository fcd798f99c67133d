"""Plans statements with packed or cyclic tensors."""
