"""Named shared folders, with who may read and who may write."""
