"""The admins' dashboard."""
