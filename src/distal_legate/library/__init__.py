"""Work on a tensor's values where they are stored: pairs, elementwise maps and reductions."""
