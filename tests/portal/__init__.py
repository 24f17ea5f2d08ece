"""Tests of the real portal and database over HTTP, with agents that are played by the test."""
