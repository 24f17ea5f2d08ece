"""What a machine is told of the room that is lent."""

from backend.protocol.message import Message
from backend.protocol.walls import Opening


class LentWalls(Message):
    """A lent environment reaches its machine's DNS servers and this, and no more."""

    openings: tuple[Opening, ...] = ()
    outside: bool = False


class LoanOrder(Message):
    """It gives way: nobody's start or resize takes effect while one of these is still stopping."""

    grace_seconds: int
    walls: LentWalls = LentWalls()
