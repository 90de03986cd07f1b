"""The job files and cluster profiles that come with leafscape."""

from pathlib import Path


def shipped(folder: str) -> dict[str, Path]:
    """The YAML files of ``jobs`` or ``deploy`` by name, from the wheel or else the checkout."""
    package = Path(__file__).parent
    location = package / folder if (package / folder).is_dir() else package.parents[1] / folder
    return {path.stem: path for path in sorted(location.glob("*.yaml"))}
