"""The operations that change a dataset which exists: one file each. They read as readers do, and commit."""
