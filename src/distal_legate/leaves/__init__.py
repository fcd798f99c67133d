"""What a task runs: computations on plain arrays, each beside the generator of its code."""
