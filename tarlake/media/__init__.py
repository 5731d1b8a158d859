"""Decoding video and sound files, for their converters and their transforms."""
