"""Copies inside kernels: matrices through shared tiles, a stencil and a matrix product."""
