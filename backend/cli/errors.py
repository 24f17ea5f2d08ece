class CommandError(Exception):
    """Its text is a sentence for whoever typed the command."""
