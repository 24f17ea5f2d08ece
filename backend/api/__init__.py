"""JSON routes under /api/v1. A route translates and nothing more."""
