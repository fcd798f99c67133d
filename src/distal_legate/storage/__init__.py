"""How tensors are laid out in arrays, and which point owns each part of those."""
