"""What all generators share: emitting, compiling and caching machine code."""
