"""Packs this folder as a wheel, so that pip can install it with nothing to download or compile."""

from __future__ import annotations

import base64
import hashlib
import sysconfig
import zipfile
from pathlib import Path
from typing import Any


def build_wheel(wheel_directory: str, *_: Any, **__: Any) -> str:
    folder = Path(__file__).resolve().parent
    package = (
        (folder / "__init__.py").read_text("utf-8").partition('Library("')[2].partition('"')[0]
    )
    own = ["__init__.py", "_library.py", "_operator.py", "_overload.py", "py.typed", f"{package}.h"]
    paths = [folder / name for name in own] + list(folder.glob(f"lib{package}.*"))
    files = {f"{package}/{path.name}": path.read_bytes() for path in paths}

    name = package.strip("_")
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
    info = f"{name}-0.1.0.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1.0\n".encode()
    wheel = f"Wheel-Version: 1.0\nGenerator: optask\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files[f"{info}/WHEEL"] = wheel.encode()
    record = ""
    for path, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        record += f"{path},sha256={digest},{len(data)}\n"
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    file = f"{name}-0.1.0-{tag}.whl"
    with zipfile.ZipFile(Path(wheel_directory) / file, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return file
