"""Containers on the machine's own Docker, each around a disk of ours."""
