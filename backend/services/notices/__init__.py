"""Telling people: in the portal, on terminals, by mail and by webhook."""
