"""The graph: storage-annotated arrays, and a body of copies, tasklets and maps."""
