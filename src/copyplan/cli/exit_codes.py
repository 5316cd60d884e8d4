"""The exit codes that a shell gives a process which a signal has ended."""

INTERRUPTED = 130
BROKEN_PIPE = 141
