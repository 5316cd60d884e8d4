"""Storage-annotated arrays, the nodes that use them, and walking those."""
