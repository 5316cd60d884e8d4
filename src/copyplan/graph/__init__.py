"""Graphs as values."""
