"""Takes the place of Bazel's runfiles library. Under rulegen, runfiles are always a folder."""

from __future__ import annotations

import os
from collections.abc import Mapping


class Runfiles:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._names: dict[str, str] = {}
        mapping = os.path.join(folder, "_repo_mapping")
        if os.path.exists(mapping):
            with open(mapping, encoding="utf-8") as lines:
                self._names = {name: own for _, name, own in (line.strip().split(",") for line in lines)}

    def Rlocation(self, path: str, source_repo: str | None = None) -> str:
        repository, slash, rest = path.partition("/")
        return os.path.join(self._folder, self._names.get(repository, repository) + slash + rest)

    def EnvVars(self) -> dict[str, str]:
        return {"RUNFILES_DIR": self._folder, "JAVA_RUNFILES": self._folder}

    @staticmethod
    def Create(env: Mapping[str, str] | None = None) -> Runfiles | None:
        folder = (os.environ if env is None else env).get("RUNFILES_DIR")
        return Runfiles(folder) if folder else None


Create = Runfiles.Create
CreateDirectoryBased = Runfiles
