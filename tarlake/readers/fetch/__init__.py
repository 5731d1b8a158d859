"""From examples to checked bytes, and from those to columns."""
