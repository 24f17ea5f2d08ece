"""Runs environments on a machine, behind one small interface. Knows no database."""
