"""SSH from the lab's own processes into an environment."""
