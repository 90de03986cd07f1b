"""The release, and a digest of the code that is really installed."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.2.0"


@functools.cache
def code_digest() -> str:
    """A hash of the package's code and data, which changes whenever a result could."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    paths = {path.relative_to(package).as_posix(): path for path in package.rglob("[!.]*.*")}
    for name, path in sorted(paths.items()):
        # Jobs and profiles lie in the package only in a wheel, and reach results as settings.
        if "__pycache__" not in name and not name.startswith(("jobs/", "deploy/")):
            digest.update(name.encode() + path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:24]
