"""Runs clang-tidy on every source of a finished build, in parallel: tidy.py BUILD_FOLDER [PREFIX...]

A source that passed is not checked again until it, a header that it includes, its flags, the checks or
clang-tidy change. Delete ~/.cache/weir/tidy to check everything anew.

Where there is a micromamba, it takes conda-forge's clang-tidy. That one passes over system headers, and so is
about four times as fast as Debian's.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "weir" / "tidy"
# Warnings are the compiler's job, and clang does not know all of GCC's flags.
FLAGS = ["--quiet", "--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option"]
CLANG_VERSION = "22.1.0"


def find_tidy() -> str:
    prefix = CACHE.parent / f"clang-{CLANG_VERSION}"
    program = prefix / "bin" / "clang-tidy"
    if not program.exists() and shutil.which("micromamba"):
        packages = [f"{name}={CLANG_VERSION}" for name in ("clang-tools", "clang-22")]
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *packages])
    return str(program) if program.exists() else "clang-tidy"


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def object_of(command: str) -> str:
    """The path of a command's output, from the build folder. It starts with the name of its layer."""
    words = shlex.split(command)
    return words[words.index("-o") + 1]


def inputs_by_object(build: Path) -> dict[str, list[str]]:
    """What the compiler read for each object. One that is out of date has no entry."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    blocks = [block.splitlines() for block in listing.split("\n\n") if block.strip()]
    return {head.partition(": #deps")[0]: [line.strip() for line in lines]
            for head, *lines in blocks if head.endswith("(VALID)")}


class Checker:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.inputs = inputs_by_object(build)
        self.tidy = find_tidy()
        about = subprocess.check_output([self.tidy, "--version"]).splitlines()
        version = b"".join(line for line in about if b"version" in line)
        self.setup = version + digest(ROOT / ".clang-tidy") + digest(Path(__file__))

    def mark_of(self, command: str) -> Path | None:
        """The file whose presence says that this very input has passed, wherever the tree stood."""
        inputs = [self.build / name for name in self.inputs.get(object_of(command), [])
                  if "cmake_pch" not in name]
        if not inputs or not all(path.exists() for path in inputs):
            return None
        key = self.setup + command.replace(str(ROOT), "").encode() + b"".join(map(digest, inputs))
        return CACHE / hashlib.sha256(key).hexdigest()

    def check(self, entry: dict[str, str]) -> str:
        mark = self.mark_of(entry["command"])
        if mark and mark.exists():
            return "unchanged"
        # clang cannot read the headers that GCC has precompiled.
        arguments = shlex.split(re.sub(r"-include \S+/cmake_pch\.hxx", "", entry["command"]))[1:]
        arguments.remove(entry["file"])
        done = subprocess.run([self.tidy, *FLAGS, entry["file"], "--", *arguments], cwd=self.build,
                              capture_output=True, text=True)
        if done.returncode != 0:
            print(done.stdout or done.stderr, flush=True)
            return "failed"
        if mark:
            mark.touch()
        return "clean"


def main(folder: str, *prefixes: str) -> int:
    build = Path(folder).resolve()
    entries = [entry for entry in json.loads((build / "compile_commands.json").read_text())
               if object_of(entry["command"]).startswith(prefixes or "")
               and "cmake_pch" not in entry["file"]]
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(Checker(build).check, entries))
    counts = [f"{results.count(kind)} {kind}" for kind in ("clean", "unchanged", "failed")]
    print("clang-tidy:", ", ".join(counts))
    return 1 if "failed" in results or not results else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
