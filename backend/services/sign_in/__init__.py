"""From a proof to an actor, one kind of proof to a file. Pages, API and gateway share them.

They may wait for the directory or the KDC, so servers call them through `Lab.aside`.
"""
