"""Check what a wheel or an sdist holds against the files that git tracks."""

import subprocess
import sys
import tarfile
import zipfile

PACKAGE = "langgraph_tigris/"


def problems(archive, tracked):
    required = {name for name in tracked if name.startswith(PACKAGE)} | {f"{PACKAGE}py.typed"}
    if archive.endswith(".whl"):
        with zipfile.ZipFile(archive) as wheel:
            held = {name for name in wheel.namelist() if ".dist-info/" not in name}
        allowed = required
    else:
        with tarfile.open(archive) as sdist:
            held = {member.name.partition("/")[2] for member in sdist if not member.isdir()}
        required |= {"PKG-INFO", "README.md", "pyproject.toml"}
        allowed = required | tracked
    yield from (f"{archive} lacks {name}" for name in sorted(required - held))
    yield from (f"{archive} should not hold {name}" for name in sorted(held - allowed))


if __name__ == "__main__":
    tracked = set(subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")) - {""}
    sys.exit("\n".join(problem for archive in sys.argv[1:] for problem in problems(archive, tracked)) or 0)
