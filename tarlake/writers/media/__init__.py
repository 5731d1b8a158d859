"""What `write video` and `write audio` share."""
