"""Indexing shards that another tool wrote, where they lie."""
