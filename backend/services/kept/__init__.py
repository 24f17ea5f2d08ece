"""Each process keeps what it has read of a machine, for as long as that has the same stamp.

Every write that concerns a machine gives it a new, random stamp in the same transaction. So a stamp
names one state, whoever wrote it and whether or not it was committed, and nothing kept is ever old.
"""
