"""The FAST tokenizer of actions, which `tarlake fit-fast` and the transforms share."""
