"""Streams in training frameworks. Each module needs the extra that it names."""
