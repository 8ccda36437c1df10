"""Reads and writes `modelmake.lock`, which pins each download to a hash or a commit."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from modelmake.core.base import locks
from modelmake.core.base.errors import UsageError
from modelmake.core.base.text import file_text
from modelmake.core.base.urls import public_url
from modelmake.core.settings import code_pins

NAME = "modelmake.lock"
FORMAT = 1


def parse_pins(data: bytes) -> dict[str, str]:
    """The pins in a lock file, by location. Earlier releases left secrets in URLs, which are taken out here.

    Raises UsageError if the message has its own remedy, and ValueError if the file should be restored.
    """
    return {public_url(location): pin for location, pin in _as_written(data).items()}


def _as_written(data: bytes) -> dict[str, str]:
    try:
        if not file_text(data).strip():
            return {}
    except ValueError as error:
        raise UsageError(f"{NAME}: {error}") from None
    try:
        document = json.loads(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    version, pins = document.get("format"), document.get("pins")
    if type(version) is not int or version < 1:
        raise ValueError(
            f'its "format" must be a whole number such as {FORMAT}, not {json.dumps(version):.40}'
        )
    if version > FORMAT:
        raise UsageError(f"{NAME} was written by a later modelmake.\nUpgrade modelmake.")
    if not isinstance(pins, dict):
        raise ValueError('its "pins" must be an object, with a pin for each location')
    for location, pin in pins.items():
        if not isinstance(pin, str):
            raise ValueError(f"the pin of {public_url(location)} must be text, not {json.dumps(pin):.40}")
    return {location: pin.strip() for location, pin in pins.items() if pin.strip()}


def _unpinned(what: str) -> UsageError:
    return UsageError(
        f"--locked was given, but {NAME} has no pin for {what}.\n"
        f"Build once without --locked, and commit {NAME}."
    )


class LockFile:
    """A workspace's pins. With `locked`, a download that has no pin is an error, so none is added."""

    def __init__(self, root: Path, state_folder: Path, *, locked: bool = False) -> None:
        self._locked = locked
        self._path = root / NAME
        self._state_folder = state_folder
        self._released: set[str] = set()
        self.is_written = False

    @cached_property
    def pins(self) -> dict[str, str]:
        return self._read()

    def get(self, location: str) -> str | None:
        if location in self._released:
            return None
        if location.startswith(code_pins.PREFIX):
            return self.pins.get(location, code_pins.EMPTY)
        if self._locked and location not in self.pins:
            raise _unpinned(location)
        return self.pins.get(location)

    def add(self, location: str, pin: str) -> str:
        """Pin a location and return its pin, which is another build's if that build wrote one first."""
        if location.startswith(code_pins.PREFIX):
            return self._add_code(location, code_pins.parse(pin))

        def pinned(pins: dict[str, str]) -> dict[str, str]:
            moved = location in self._released
            self._released.discard(location)
            return pins | {location: pin} if moved else {location: pin} | pins

        if self.get(location) is None or (not self._locked and self._holds_secrets()):
            self._change(pinned)
        return self.pins[location]

    def release(self, locations: Collection[str]) -> None:
        """Mark these pins for an update. Each stays in the file until its new value is known."""
        self._released.update(locations)

    def keep_only(self, locations: Collection[str]) -> None:
        if self.pins.keys() - set(locations):
            self._change(
                lambda pins: {location: pins[location] for location in pins if location in locations}
            )

    def _add_code(self, location: str, commits: dict[str, str]) -> str:
        """Add to the pin of a model's code, which grows when its config names one more repository."""
        moved = location in self._released
        self._released.discard(location)

        def pinned(pins: dict[str, str]) -> dict[str, str]:
            merged = commits | code_pins.parse(None if moved else pins.get(location))
            others = {name: pin for name, pin in pins.items() if name != location}
            return others | {location: code_pins.render(merged)} if merged else others

        if pinned(self.pins) != self.pins:
            if self._locked:
                raise _unpinned(
                    f"the {location}, which is in {' and '.join(f'hf://{name}' for name in commits)}"
                )
            self._change(pinned)
        return self.pins.get(location, code_pins.EMPTY)

    def _holds_secrets(self) -> bool:
        with suppress(OSError, ValueError):
            return any(public_url(location) != location for location in _as_written(self._path.read_bytes()))
        return False

    def _read(self) -> dict[str, str]:
        try:
            return parse_pins(self._path.read_bytes())
        except FileNotFoundError:
            return {}
        except (OSError, ValueError) as error:
            raise UsageError(
                f"cannot read {NAME}: {error}.\nRestore it from git, or delete it to pin every download anew."
            ) from None

    def _change(self, change: Callable[[dict[str, str]], dict[str, str]]) -> None:
        with locks.locked(self._state_folder / "pins.lock"):
            pins = dict(sorted(change(self._read()).items()))
            temporary = self._path.with_name(f".{NAME}.tmp")
            temporary.write_text(json.dumps({"format": FORMAT, "pins": pins}, indent=2) + "\n")
            temporary.replace(self._path)
            self.pins, self.is_written = pins, True
