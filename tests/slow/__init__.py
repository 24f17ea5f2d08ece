"""Tests for `scripts/test --slow`."""
