from typing import Any


class LabyardError(Exception):
    """Its text is a sentence for people."""


class Unreachable(LabyardError):
    """The portal gave no answer. A change that was asked for may or may not have been made."""


class NotSignedIn(LabyardError):
    """No lab is named, or there is no token for it."""


class Refused(LabyardError):
    """The portal said no, and changed nothing."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem["detail"])
        self.status: int = problem["status"]
        self.code: str = problem["code"]
        self.problem = problem


class DidNotStart(LabyardError):
    """An environment that was waited for ended before it ran."""


class IncompleteOutput(LabyardError):
    """A run's output is not whole in its log. The text says where the rest is."""


class NoTicket(LabyardError):
    """Kerberos cannot be used here. A password may still do."""
