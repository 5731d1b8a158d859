"""Finding, opening and decoding source files."""
