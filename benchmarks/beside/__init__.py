"""Labyard and a peer, in turn, on the test lab. See docs/performance.md."""
