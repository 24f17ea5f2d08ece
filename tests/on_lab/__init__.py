"""Tests on the test lab: real portal, gateway, agents, Docker and OpenSSH."""
