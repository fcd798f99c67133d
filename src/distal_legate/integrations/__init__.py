"""Ways for other people's code to run on the compiler."""
