"""In which order examples come, and on which rank. Integers only: no I/O, and no torch."""
