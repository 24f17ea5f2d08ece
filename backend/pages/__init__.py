"""HTML routes. A route translates and nothing more."""
