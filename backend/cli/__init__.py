"""`labyard-server`: puts the parts together."""
