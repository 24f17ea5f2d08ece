"""Apps: each port of an environment, served from an origin of its own."""
