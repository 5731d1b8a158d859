"""What the converters of tables share: reading rows, surveying them, and their keys and metadata."""
