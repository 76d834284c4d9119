"""Puts the command in the wheel, and tags the wheel with the command's platform.

GOOS and GOARCH choose the platform. SLUICE_WHEEL_BINARY may name a command that is built for it.
If that is not for both of Linux's C libraries, SLUICE_WHEEL_LIBC is manylinux or musllinux.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# On Linux the command is static, or else it is the CUDA build, which needs glibc 2.17.
# Go 1.26 needs macOS 12.
PLATFORM_TAGS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
    "windows/amd64": "win_amd64",
    "windows/arm64": "win_arm64",
}


class CommandHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        clone = Path(self.root).parent
        if not shutil.which("go") or not (clone / "go.mod").exists():
            raise RuntimeError("building Sluice needs Go and the whole clone: or install a wheel")
        system, machine = subprocess.check_output(
            ["go", "env", "GOOS", "GOARCH"], text=True
        ).split()
        platform = f"{system}/{machine}"
        if platform not in PLATFORM_TAGS:
            raise RuntimeError(f"there is no wheel for {platform}: only {', '.join(PLATFORM_TAGS)}")

        self._scratch = tempfile.TemporaryDirectory()
        name = "sluice.exe" if system == "windows" else "sluice"
        binary = os.environ.get("SLUICE_WHEEL_BINARY")
        if not binary:
            binary = os.path.join(self._scratch.name, name)
            build = ["go", "build", "-trimpath", "-ldflags=-s", "-o", binary, "./cmd/sluice"]
            subprocess.run(build, cwd=clone, env={**os.environ, "CGO_ENABLED": "0"}, check=True)

        libc = os.environ.get("SLUICE_WHEEL_LIBC", "")
        tags = [tag for tag in PLATFORM_TAGS[platform].split(".") if tag.startswith(libc)]
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{'.'.join(tags)}"
        build_data["force_include"][binary] = f"sluice/bin/{name}"
        build_data["extra_metadata"][str(clone / "LICENSE")] = "licenses/LICENSE"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
