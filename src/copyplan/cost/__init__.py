"""The cost model: what a copy looks like to the hardware, and how long each method takes for it."""
