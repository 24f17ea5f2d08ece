"""Keeps environments from NFS, from machines, and from each other."""
