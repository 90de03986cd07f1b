"""Where leafscape's own files are: those that come with it, and its caches."""

import os
import tempfile
from pathlib import Path


def shipped(folder: str) -> dict[str, Path]:
    """The YAML files of ``jobs`` or ``deploy`` by name, from the wheel or else the checkout."""
    package = Path(__file__).parent
    location = package / folder if (package / folder).is_dir() else package.parents[1] / folder
    return {path.stem: path for path in sorted(location.glob("*.yaml"))}


def private_folder() -> Path:
    """This user's folder among the temporary files, for containers that give them no home."""
    folder = Path(tempfile.gettempdir()) / f"leafscape-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    # numba runs what it finds in its cache, so nobody else may have made it.
    private = found.st_uid == os.getuid() and not found.st_mode & 0o077
    return folder if private else Path(tempfile.mkdtemp(prefix="leafscape-"))
