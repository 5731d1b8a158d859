"""What `write video` and `write audio` read, and share."""
