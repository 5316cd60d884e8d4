"""From a plan to a program of steps: checks, loops, kernels, waits and barriers."""
