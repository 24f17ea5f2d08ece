"""Prints the machine's cards as JSON, from NVIDIA's management library.

It is a process of its own, since a call to a failed card may never return, and since holding the
library open would keep an admin from reloading the driver.
"""

import json
import signal
from collections.abc import Callable
from typing import Any

import pynvml

# Any other error means that the card or the driver is not well.
_NOT_THERE_TO_ASK = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)


def look() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return {"found": [], "has_driver": False}
        return {"found": [], "problem": f"its driver does not answer: {error}"}
    found = []
    for index in range(count):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
        except pynvml.NVMLError:
            continue  # It has fallen off the bus. The portal knows which one is missing.
        try:
            found += _card_and_instances(handle)
        except pynvml.NVMLError as error:
            found.append({"uuid": uuid, "model": "", "memory_bytes": 0, "problem": str(error)})
    return {"found": found}


def _card_and_instances(handle: object) -> list[dict[str, Any]]:
    mode = _maybe(pynvml.nvmlDeviceGetMigMode, handle)
    shared = {
        "capability": ".".join(map(str, pynvml.nvmlDeviceGetCudaComputeCapability(handle))),
        "minor": _maybe(pynvml.nvmlDeviceGetMinorNumber, handle),
        "pci_address": _pci_address(handle),
        "problem": _problem(handle),
    }
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [_facts(handle) | shared]
    card = _facts(handle) | shared | {"is_split": True, "processes": []}
    slots = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle))
    instances = [_maybe(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots]
    parent = {"parent": card["uuid"]}
    return [card, *(_facts(one) | shared | parent for one in instances if one is not None)]


def _facts(handle: object) -> dict[str, Any]:
    memory = _memory(handle)
    use = _maybe(pynvml.nvmlDeviceGetUtilizationRates, handle)
    drawing = {
        one.pid for one in _maybe(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()
    }
    return {
        "uuid": pynvml.nvmlDeviceGetUUID(handle),
        "model": pynvml.nvmlDeviceGetName(handle),
        "memory_bytes": memory.total if memory else 0,
        "used_memory_bytes": memory.used if memory else None,
        "use_percent": use.gpu if use else None,
        "processes": [
            {"pid": one.pid, "memory_bytes": one.usedGpuMemory or 0, "draws": one.pid in drawing}
            for one in _maybe(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        ],
    }


def _memory(handle: object) -> Any:
    """The first version, which is all that old drivers have, counts what they reserve as used."""
    ask = pynvml.nvmlDeviceGetMemoryInfo
    return _maybe(ask, handle, pynvml.nvmlMemory_v2) or _maybe(ask, handle)


def _pci_address(handle: object) -> str | None:
    """As Linux writes it."""
    place = _maybe(pynvml.nvmlDeviceGetPciInfo, handle)
    return f"{place.domain:04x}:{place.bus:02x}:{place.device:02x}.0" if place else None


def _problem(handle: object) -> str:
    kind, since_boot = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if _maybe(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, since_boot):
        return "its memory has had errors that could not be corrected. Reset it"
    *_, has_failed = _maybe(pynvml.nvmlDeviceGetRemappedRows, handle) or [False]
    return "its memory has faults that it could not work around" if has_failed else ""


def _maybe(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NOT_THERE_TO_ASK:
            return None
        raise


if __name__ == "__main__":
    # If the agent has ended meanwhile, this ends too, with no traceback in the agent's log.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    print(json.dumps(look()))
