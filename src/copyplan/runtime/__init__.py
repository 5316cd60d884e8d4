"""Building and calling generated code."""
