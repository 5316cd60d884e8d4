"""Finding the compilers, running them, and caching what they make."""
