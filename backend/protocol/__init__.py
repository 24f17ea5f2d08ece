"""The messages between portal and agent, and the value types of a spec."""
