"""Runs on each machine: asks what should exist, makes it so, and reports what it sees."""
