"""Plans, checks and compiles the copies of GPU dataflow graphs."""
