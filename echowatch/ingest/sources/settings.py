"""The base of every table in the configuration file."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo


class Settings(BaseModel):
    """A table of settings that is immutable and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _from_home(path: Path, info: ValidationInfo) -> Path:
    return (info.context or {}).get("home", Path.cwd()) / path.expanduser()


HomePath = Annotated[Path, AfterValidator(_from_home)]
"""A path that, if relative, starts at the home folder."""
