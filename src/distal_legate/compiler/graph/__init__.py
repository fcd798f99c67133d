"""The program compiler: operations are recorded in a graph, fused, and run when a value is read."""
