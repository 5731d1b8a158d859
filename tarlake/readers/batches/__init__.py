"""From columns, through transforms, to tensors."""
