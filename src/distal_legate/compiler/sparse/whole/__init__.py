"""Products of whole sparse operands in one memory, on their own arrays and with no launch.

A kernel is chosen from shapes and counts, and finds its own share of the work as it runs.
"""
