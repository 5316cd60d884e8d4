"""What makes a graph legal.

Each rule is stated once, as a `Requirement`. One that is provably broken becomes a diagnostic;
one that symbols decide becomes a test in the generated code, with the same code and words.
"""
