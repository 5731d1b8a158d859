"""Tokenizers: finding one by name, storing it with a dataset, and encoding text and chats."""
