"""Resolves an image's name to a version, and prepares a given version."""

from collections.abc import Callable, Collection
from contextlib import suppress

from docker.errors import ImageNotFound

from backend.protocol.images import Origin
from backend.protocol.pins import ImageVersion, PinRequest
from backend.provisioners.docker import default_image
from backend.provisioners.docker.bases import Base, Bases
from backend.provisioners.docker.engine import translate_errors
from backend.provisioners.interface import Progress, ProvisionError


class ImagePins:
    def __init__(self, bases: Bases, default: Callable[[], Base | None]) -> None:
        self._bases, self._default = bases, default

    @property
    def is_prepared(self) -> bool:
        return self._default() is not None

    def retain(self, base_ids: Collection[str]) -> None:
        self._bases.pinned = base_ids

    @translate_errors()
    def provide(self, order: PinRequest, progress: Progress) -> ImageVersion:
        """Unpack the image. After that, nothing in Docker or in a registry can change it."""
        if order.wanted:
            return self._exactly(order.wanted, order.accepts_own_default, progress)
        if order.reference is None or order.reference == default_image.NAME:
            return self._own_default()
        name = order.reference

        def once_fixed(step: str) -> None:
            if step != f'Fetching the image "{name}"':  # The registry has not been asked yet.
                progress(step)

        if order.public_image_only:
            base = self._bases.provide_public(name, once_fixed, order.may_pull)
        elif order.may_pull or self._bases.has_named(name):
            base = self._bases.provide(name, Origin(), once_fixed)
        else:
            raise ProvisionError(f'This machine\'s Docker has no image "{name}".')
        digests = self._bases.digests_of(base)
        return ImageVersion(base=base.id, reference=name, digests=tuple(digests[:20]))

    def _exactly(
        self, wanted: ImageVersion, accepts_own_default: bool, progress: Progress
    ) -> ImageVersion:
        if self._bases.has(wanted.base):
            return wanted
        if accepts_own_default and wanted.reference == default_image.NAME:
            return self._own_default()
        with suppress(ImageNotFound):
            self._bases.unpack(f"sha256:{wanted.base}", progress)
            return wanted
        problem = ProvisionError("The image is not in any registry.")
        for digest in wanted.digests:
            try:
                # Another image store or another architecture gives the image another id.
                base = self._bases.provide(digest, Origin(), progress)
                return wanted.model_copy(update={"base": base.id})
            except ProvisionError as error:
                problem = error
        raise problem

    def _own_default(self) -> ImageVersion:
        base = self._default()
        assert base, "prepare comes before provide"
        return ImageVersion(base=base.id, reference=default_image.NAME)
