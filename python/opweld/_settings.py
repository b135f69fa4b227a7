"""Settings of the whole process."""

import os
from typing import TypedDict, Unpack, cast

from . import _core
from ._errors import ArgumentError


class Info(TypedDict):
    """What `info` returns."""

    device: str
    isa: str
    isas: list[str]
    compiler: str
    cache: str
    cache_bytes: int
    compilations: int
    uploads: int
    downloads: int
    threads: int


class Settings(TypedDict, total=False):
    """What `configure` takes."""

    device: str | None
    isa: str | None
    cc: str | os.PathLike[str] | None
    cache: str | os.PathLike[str] | None
    cache_limit: int | None
    cache_bytes: int | None
    cache_sizes: str | None
    launch_cost: int | None
    fuse: bool | None


def configure(**settings: Unpack[Settings]) -> None:
    """Override `OPWELD_DEVICE` and its kin. `None` goes back to the environment."""
    for name, value in settings.items():
        _core.configure(name, None if value is None else _encode(name, value))


def info() -> Info:
    """Return the device, vector sets, compiler, cache and threads in use, and counts of work."""
    fields = _core.info()
    return cast(Info, fields | {"isas": fields["isas"].split()})


def _encode(name: str, value: object) -> bytes:
    if name == "fuse" and isinstance(value, bool):
        return b"on" if value else b"off"
    text = os.fsencode(value if isinstance(value, bytes | os.PathLike) else str(value))
    if b"\0" in text:
        raise ArgumentError(f"the setting {name} has a null character: {value!r}")
    return text
