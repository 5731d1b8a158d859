"""A batch as the model gets it: the page of `stream.show()`."""
