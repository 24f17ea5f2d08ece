from typing import Annotated

from fastapi import Depends, Request

from backend.services.lab import Lab


async def _lab(request: Request) -> Lab:
    lab: Lab = request.app.state.lab
    return lab


TheLab = Annotated[Lab, Depends(_lab)]
