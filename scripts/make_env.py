"""Makes a development environment, with no CUDA libraries unless the machine has an NVIDIA GPU.

Usage: python scripts/make_env.py FOLDER EXTRAS
"""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

CPU_BUILDS = "https://download.pytorch.org/whl/cpu"


def has_gpu() -> bool:
    """Returns whether the NVIDIA driver lists a GPU."""
    tool = shutil.which("nvidia-smi")
    return tool is not None and subprocess.run([tool, "-L"], capture_output=True).returncode == 0


def main(folder: str, extras: str) -> None:
    """Makes a virtual environment in `folder`, and installs numlever into it with these extras."""
    if sys.version_info < (3, 11):  # noqa: UP036 (this script runs before anything checks the version)
        sys.exit("numlever needs Python 3.11 or later. Try: make PYTHON=python3.11")
    python = Path(folder) / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    install = [str(python), "-m", "pip", "install", "--quiet"]
    if sys.platform == "linux" and not has_gpu():
        # PyPI's Linux build pulls gigabytes of CUDA. Take the CPU build from wherever pip already looks, or
        # else from PyTorch's own index.
        pin = next(line for line in Path("constraints.txt").read_text().split() if line.startswith("torch=="))
        cpu_build = [*install, "--no-deps", f"{pin}+cpu"]
        if subprocess.run(cpu_build, capture_output=True).returncode:
            subprocess.run([*cpu_build, "--index-url", CPU_BUILDS], check=True)
    subprocess.run([*install, "--constraint", "constraints.txt", "--editable", f".[{extras}]"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
