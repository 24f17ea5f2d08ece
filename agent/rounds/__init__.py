"""What the agent does again and again beside reconciling, each on a thread of its own."""
