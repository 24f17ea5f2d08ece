"""What the gateway asks a person at a terminal, when there is nothing to enter yet."""
