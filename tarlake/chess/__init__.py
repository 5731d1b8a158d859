"""Chess: the vocabulary, the rules and PGN. All but `vocabulary`, `diagrams` and `tags` need numba."""
