"""Runs one pytest file as a rulegen test: `python -m rulegen_pytest FILE [ARGUMENT...]`.

Loaded as a plugin, it provides the backend and the parameters as fixtures, and shards.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

USAGE_ERROR = 4

try:
    import pytest
except ImportError:
    print(f"pytest is not installed for {sys.executable}")
    sys.exit(USAGE_ERROR)

# The variable in which `main` leaves the suite's flags for the plugin, and for xdist's workers.
FLAGS = "RULEGEN_PYTEST_FLAGS"
PARAMS: dict[str, Any] = json.loads(os.environ.get("RULEGEN_PARAMS", "{}"))


def _suite_flags() -> dict[str, str]:
    flags: dict[str, str] = json.loads(os.environ.get(FLAGS, "{}"))
    return flags


def _constant(name: str, value: Any) -> Any:
    return pytest.fixture(name=name, scope="session")(lambda: value)


_FIXTURES = {
    "backend": os.environ.get("RULEGEN_BACKEND"),
    "reference_backend": _suite_flags().get("reference_backend"),
    **PARAMS,
}
globals().update({f"_fixture_{name}": _constant(name, v) for name, v in _FIXTURES.items()})


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(args: list[str], parser: pytest.Parser) -> Generator[None]:
    """Passes on each of the suite's flags that a conftest.py declares as an option."""

    def is_known(name: str) -> bool:
        # Trying the flag itself could fail on its value, which one of pytest's own may not take.
        groups = [parser._anonymous, *parser._groups]
        return any(f"--{name}" in option.names() for group in groups for option in group.options)

    flags = {name: value for name, value in _suite_flags().items() if not is_known(name)}
    yield
    args.extend(f"--{name}={value}" for name, value in flags.items() if is_known(name))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keeps this shard's cases. They are dealt by name, since plugins may shuffle them."""
    shards = int(os.environ.get("TEST_TOTAL_SHARDS", "0"))
    if shards:
        Path(os.environ["TEST_SHARD_STATUS_FILE"]).touch()
        names = sorted({item.nodeid for item in items})
        mine = set(names[int(os.environ["TEST_SHARD_INDEX"]) :: shards])
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid not in mine])
        items[:] = [item for item in items if item.nodeid in mine]


def pytest_collection_finish(session: pytest.Session) -> None:
    """For `rulegen discover`: lists the cases, and runs none."""
    if listing := os.environ.get("RULEGEN_PYTEST_LIST"):
        cases = (item.nodeid.partition("::")[2] + "\n" for item in session.items)
        Path(listing).write_text("".join(cases), encoding="utf-8")
        session.config.option.collectonly = True


def pytest_keyboard_interrupt() -> None:
    """`pytest.exit` comes here too, and can claim success with cases still to run."""
    if notice := os.environ.get("TEST_PREMATURE_EXIT_FILE"):
        Path(notice).touch()


def main(file: str, *arguments: str) -> int:
    flags: dict[str, str] = {}
    rest = []
    for argument in arguments:
        name, equals, value = argument.removeprefix("--").partition("=")
        of_suite = name in ("reference_backend", "target_backends", *PARAMS)
        if argument.startswith("--") and equals and of_suite and name not in flags:
            flags[name] = value
        else:
            rest.append(argument)
    os.environ[FLAGS] = json.dumps(flags)
    options = ["-p", "rulegen_pytest", "-p", "no:cacheprovider", "--rootdir=.", "--confcutdir=."]
    if report := os.environ.get("XML_OUTPUT_FILE"):
        options.append(f"--junitxml={report}")
    if only := os.environ.get("TESTBRIDGE_TEST_ONLY"):
        options.append(f"-k={only}")
    # An argument such as "$(SRC)::$(PARAM case)" picks from the file, and so takes its place.
    whole = [] if any(argument.startswith(f"{file}::") for argument in rest) else [file]
    return int(pytest.main([*options, *whole, *rest]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
