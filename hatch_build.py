"""Stamps a wheel with the commit that it is built from, which each run then records."""

import contextlib
import subprocess
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Stamp(BuildHookInterface):
    def initialize(self, version, build_data):
        self.folder = tempfile.TemporaryDirectory()
        words = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            if version == "standard" and Path(self.root, ".git").exists():
                stamp = Path(self.folder.name, "commit.txt")
                stamp.write_bytes(subprocess.check_output(words, cwd=self.root))
                build_data["force_include"][str(stamp)] = "seqa/commit.txt"
