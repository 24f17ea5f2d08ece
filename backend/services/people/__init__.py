"""Local accounts, and the people of the directory."""
