"""Decides where a spec goes, or why it cannot. Pure: no I/O and no clock."""
