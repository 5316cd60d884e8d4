"""The lowered form of a program: steps, functions and entry points."""
