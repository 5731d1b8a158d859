"""Which examples exist. It reads indexes only."""
