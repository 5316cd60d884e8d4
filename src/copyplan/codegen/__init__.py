"""Spelling plans as CUDA C++."""
