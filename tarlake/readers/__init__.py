"""`Dataset` and its views, the order of an epoch, and streams of batches."""
