"""Puts containers on their cluster's network, and tells them who else is there."""
