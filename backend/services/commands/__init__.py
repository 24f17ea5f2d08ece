"""Commands that starts carry, and on top of those what people call runs and arrays.

`carried`, `logs`, `output` and `endings` serve any command. The rest is about submissions.
"""
