"""Host-level copies against the flat-transfer limit, DaCe, CuPy and PyTorch."""
