"""The back ends that can be asked for, importable without loading any."""

from enum import StrEnum


class Backend(StrEnum):
    """What runs the models."""

    AUTO = "auto"
    CPU = "cpu"
    TENSORRT = "tensorrt"
