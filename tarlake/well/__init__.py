"""Physics fields: what their writer and their transforms share, and a sample simulation."""
