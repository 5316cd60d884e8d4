"""Whole programs under copyplan and its peers."""
