"""Prints, as JSON, where this interpreter imports from."""

from __future__ import annotations

import glob
import importlib.util
import json
import os
import site
import sys
from collections.abc import Iterator


def editable_places(record: str, path: list[str]) -> Iterator[str]:
    """For an editable install that has an import hook, and so is not on the path: its files and folders."""
    with open(os.path.join(record, "direct_url.json"), encoding="utf-8") as file:
        origin = json.load(file)
    if not origin.get("dir_info", {}).get("editable"):
        return
    from urllib.parse import unquote, urlparse

    project = os.path.realpath(unquote(urlparse(origin["url"]).path))
    specs = []
    if os.path.exists(listing := os.path.join(record, "top_level.txt")):
        with open(listing, encoding="utf-8") as file:
            specs = [importlib.util.find_spec(name) for name in file.read().split() if name.isidentifier()]
    found = [spec.submodule_search_locations or [spec.origin or ""] for spec in specs if spec]
    places = [place for of_module in found for place in of_module if os.path.exists(place)]
    if not places and not any(f"{folder}/".startswith(f"{project}/") for folder in path):
        places = [project]
    yield from places


def main() -> None:
    path = [os.path.realpath(folder) for folder in sys.path if folder]
    standard = os.path.dirname(os.path.realpath(os.__file__))
    managed = {os.path.realpath(folder) for folder in [*site.getsitepackages(), site.getusersitepackages()]}
    installed = [folder for folder in path if folder in managed or f"{folder}/".startswith(f"{standard}/")]
    others = [folder for folder in path if folder not in installed and os.path.exists(folder)]
    origins = [origin for folder in path for origin in glob.glob(f"{glob.escape(folder)}/*/direct_url.json")]
    packages = [place for origin in origins for place in editable_places(os.path.dirname(origin), others)]
    places = {"installed": installed, "folders": others, "packages": [*map(os.path.realpath, packages)]}
    print("\n" + json.dumps({"program": sys.executable, **places}))


main()
