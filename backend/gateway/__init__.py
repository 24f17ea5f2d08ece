"""The SSH front door."""
