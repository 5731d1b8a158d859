"""A write in many parts: side by side, noted as they finish, and joined into one commit."""
