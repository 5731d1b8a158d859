"""`Writer`, and one converter for each modality."""
