"""Copies that a program can do without: finding them, and the native graph that remains.

The finders change nothing and give the records of kinds.py. The pass `RemoveCopies` and the linter's advice
both read the result of `trim`. Distinct arguments are taken to be apart.
"""
