"""Seeded programs that are legal and free of races, and a runner that compares them with the reference."""
