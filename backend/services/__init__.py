"""Use cases, by noun. Each takes the acting person and checks permission itself."""
