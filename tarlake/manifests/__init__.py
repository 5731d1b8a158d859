"""A dataset's versions: manifest, schema, index, statistics, commit and verification."""
