"""Makes a run's file system behave as others do."""

import subprocess
from pathlib import Path

from gates import preloading


def file_system(folder, **variables):
    """The environment for such a run.

    READ_ONLY names a folder. ENDLESS_SPACE hides the disk's size. READ_LOG names a file that gets
    the size of each read of weights.
    """
    library, source = folder / "file_systems.so", Path(__file__).with_suffix(".c")
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    return preloading(library) | {name: str(value) for name, value in variables.items()}
