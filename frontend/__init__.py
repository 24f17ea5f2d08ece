"""Templates and static files. Pages need no internet and no build."""
