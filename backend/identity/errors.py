"""What a directory or a KDC can answer besides yes and no."""


class NoAnswer(Exception):
    """Nothing follows from this about any person. Its text is a sentence for admins."""


class PartAnswer(NoAnswer):
    """The answer about one person is not whole. That about others may be."""


class PasswordExpired(Exception):
    pass


class BadTicket(Exception):
    """Its text is the reason, as the end of a sentence."""
