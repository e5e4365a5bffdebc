"""Makes a run's file system behave as others do."""

import os
import subprocess
from pathlib import Path


def file_system(folder, **variables):
    """The environment for such a run.

    FLOCK is "grants" (to every caller) or "fails" (with ENOLCK). READ_ONLY names a folder.
    ENDLESS_SPACE hides the disk's size. READ_LOG names a file for the size of each read of weights.
    """
    library, source = folder / "file_systems.so", Path(__file__).with_suffix(".c")
    if not library.exists():
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    # AddressSanitizer, if it is built in, would insist on being loaded first.
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    variables |= {"LD_PRELOAD": library, "ASAN_OPTIONS": sanitizer}
    return {name: str(value) for name, value in variables.items()}
