"""What people ask for: its fields, its defaults, and presets."""
