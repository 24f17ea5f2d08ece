"""A lease from its asking to its end, one file for each turn that it can take."""
