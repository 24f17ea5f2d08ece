"""How much a person, and a group together, may be guaranteed."""
