"""Writes the wheel: the package in python/, and the program as package.sh has laid it out."""

import argparse
import base64
import csv
import hashlib
import io
import platform
import subprocess
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Not manylinux: the program needs a C and C++ runtime as new as this machine's.
TAG = f"py3-none-linux_{platform.machine()}"

METADATA = """\
Metadata-Version: 2.1
Name: spillway
Version: {version}
Summary: Runs Hugging Face models that fit no single device
License: Apache-2.0; the bundled libraries keep their own licences
Requires-Python: >=3.11
Requires-External: openmpi (>=4)
"""
WHEEL = f"Wheel-Version: 1.0\nGenerator: make_wheel.py\nRoot-Is-Purelib: false\nTag: {TAG}\n"
ENTRY_POINTS = "[console_scripts]\nspillway = spillway.__main__:main\n"


def contents(program: Path) -> dict[str, Path]:
    """Files by their names in the wheel."""
    package = ROOT / "python" / "spillway"
    files = {f"spillway/{file.name}": file for file in package.iterdir()}
    files |= {f"spillway/program/{file.relative_to(program)}": file for file in program.rglob("*")}
    return {name: file for name, file in sorted(files.items()) if file.is_file()}


def record(wheel: zipfile.ZipFile, own_name: str) -> str:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for entry in wheel.infolist():
        digest = hashlib.sha256()
        with wheel.open(entry) as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
        encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
        rows.writerow([entry.filename, f"sha256={encoded}", entry.file_size])
    rows.writerow([own_name, "", ""])
    return text.getvalue()


def make_wheel(program: Path, folder: Path, level: int) -> Path:
    printed = subprocess.check_output([program / "bin" / "spillway", "--version"], text=True)
    version = printed.split()[1]
    info = f"spillway-{version}.dist-info"
    path = folder / f"spillway-{version}-{TAG}.whl"
    method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method, compresslevel=level, strict_timestamps=False) as wheel:
        for name, file in contents(program).items():
            wheel.write(file, name)
        wheel.write(ROOT / "LICENSE", f"{info}/LICENSE")
        wheel.writestr(f"{info}/METADATA", METADATA.format(version=version))
        wheel.writestr(f"{info}/WHEEL", WHEEL)
        wheel.writestr(f"{info}/entry_points.txt", ENTRY_POINTS)
        wheel.writestr(f"{info}/RECORD", record(wheel, f"{info}/RECORD"))
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the folder that package.sh made")
    parser.add_argument("folder", type=Path, help="where the wheel goes")
    parser.add_argument("--level", type=int, default=1, help="of compression; 0 is none")
    options = parser.parse_args()
    print(make_wheel(options.program, options.folder, options.level))
