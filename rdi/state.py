"""The state folder: files that only the service's user can read."""

import os
import tempfile
from pathlib import Path

from rdi.errors import ConfigurationError

FORMAT_VERSION = "1"


def default_path() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "openrdi"


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if (version := self.read("format")) is None:
                self.write("format", FORMAT_VERSION)
        except OSError as error:
            raise ConfigurationError(f"cannot use the state folder {path}: {error.strerror}") from None
        if version not in (None, FORMAT_VERSION):
            raise ConfigurationError(
                f"the state folder {path} has format {version}, and this release reads format "
                f"{FORMAT_VERSION}; upgrade OpenRDI"
            )

    def folder(self, name: str) -> Path:
        (self.path / name).mkdir(mode=0o700, exist_ok=True)
        return self.path / name

    def read(self, name: str) -> str | None:
        file = self.path / name
        return file.read_text(encoding="utf-8").strip() if file.exists() else None

    def write(self, name: str, text: str) -> None:
        self.write_bytes(name, text.encode())

    def write_bytes(self, name: str, content: bytes) -> None:
        """Whole or not at all, even if the machine loses power."""
        file = self.path / name
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(file)
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
