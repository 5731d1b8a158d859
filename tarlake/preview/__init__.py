"""Looking at a dataset: its examples as text and as pictures, a page, and a table for notebooks."""
