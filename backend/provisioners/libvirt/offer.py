"""Whether this machine runs VMs, and how."""

import platform
import shutil
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from backend.protocol.vms import Accelerator, Vms
from backend.provisioners.host import Host
from backend.provisioners.interface import Progress, ProvisionError
from backend.provisioners.libvirt import shares, trial
from backend.provisioners.libvirt.engine import Engine, explained, why_absent
from backend.provisioners.libvirt.network import Network
from backend.provisioners.programs import PATH


class Offer:
    def __init__(self, engine: Engine, host: Host, folder: Path, may_emulate: bool) -> None:
        """With `may_emulate`, it does so where KVM does not work and the settings name nothing."""
        self._engine, self._host, self._folder = engine, host, folder
        self._may_emulate = may_emulate and host.settings.accelerator is None
        self._turn = threading.Lock()
        self._verdict: Vms | None = None
        self.vms: Vms | None = None
        self.network: Network | None = None
        with suppress(ProvisionError):
            self.network = Network.standing(host)

    def look(self, progress: Progress = lambda _: None) -> Vms:
        """KVM is tried at each start of the agent, until it has passed in this boot."""
        with self._turn:
            try:
                with explained():
                    self.vms = self._look(progress)
            except ProvisionError as error:
                if self._verdict and self._verdict.accelerator:
                    self.vms = self._verdict.model_copy(update={"problem": str(error)})
                else:
                    self.vms = Vms(reason=str(error).removesuffix("."))
            return self.vms

    def look_again(self) -> Vms | None:
        """The first look is the preparation's, which says what it waits for."""
        return self.vms and self.look()

    def for_start(self) -> tuple[Accelerator, Network]:
        vms = self.look()
        if not (vms.accelerator and self.network) or vms.problem:
            raise ProvisionError(vms.problem or f"The machine runs no VMs: {vms.reason}.")
        return vms.accelerator, self.network

    @cached_property
    def qemu_uid(self) -> int:
        label = self._engine.capabilities().findtext("host/secmodel[model='dac']/baselabel")
        return int((label or "0").partition(":")[0])

    def _look(self, progress: Progress) -> Vms:
        if not self._verdict:
            if lack := why_absent() or _what_is_lacking():
                return Vms(reason=lack)
            self._folder.mkdir(mode=0o711, exist_ok=True)
            self._verdict = self._find_accelerator(progress)
        if self._verdict.accelerator:
            self.network = Network.ensure(self._engine, self._host)
            self._engine.resume_after_a_full_disk({one.name for one in self._folder.iterdir()})
        return self._verdict

    def _find_accelerator(self, progress: Progress) -> Vms:
        if self._host.settings.accelerator == "tcg":
            return Vms(accelerator="tcg", reason="its settings say so")
        progress("Finding out whether KVM boots a guest")
        passed = self._folder / "kvm-works"
        if passed.exists() or not (problem := trial.why_not(self._engine, "kvm", self._folder)):
            passed.touch()
            return Vms(accelerator="kvm", reason="")
        reason = f"KVM does not work there ({problem})"
        if self._may_emulate:
            return Vms(accelerator="tcg", reason=reason)
        return Vms(reason=f'{reason}. With accelerator = "tcg" in [machine] it would emulate them')


def _what_is_lacking() -> str:
    if platform.machine() != "x86_64":
        return "they run on x86-64 alone"
    packages = {
        "qemu-system-x86": shutil.which("qemu-system-x86_64", path=PATH),
        "qemu-utils": shutil.which("qemu-img", path=PATH),
        "dnsmasq-base": shutil.which("dnsmasq", path=PATH),
        "virtiofsd": shares.is_installed(),
    }
    lacking = [name for name, found in packages.items() if not found]
    return f"it lacks {' and '.join(lacking)}" if lacking else ""
