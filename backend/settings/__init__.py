"""The one settings file, read by portal, gateway and agent alike."""

from backend.settings.environments import EnvironmentSettings
from backend.settings.reading import FILE_NAME, SettingsError, load
from backend.settings.sections import MachineSettings, Settings

__all__ = [
    "FILE_NAME",
    "EnvironmentSettings",
    "MachineSettings",
    "Settings",
    "SettingsError",
    "load",
]
