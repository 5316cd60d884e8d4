"""The release's version, which packaging and generated code both read."""

VERSION = "0.2.0"
