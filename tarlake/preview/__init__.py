"""Looking at a dataset or a batch: an overview, and examples as text and as pictures."""
