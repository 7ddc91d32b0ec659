"""A small profiler: `profiler.py [--sample] PYTHON SCRIPT [ARGUMENT...]`.

It writes the script's calls as a Perfetto trace, and with PROFILER_DATABASE also as a SQLite database.
"""

from __future__ import annotations

import os
import resource
import runpy
import sqlite3
import sys
import time
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TrackEvent
from perfetto.trace_builder.proto_builder import TraceProtoBuilder

CALLS, MEMORY = 1, 2


class Event(NamedTuple):
    nanos: int
    begins: bool
    name: str
    category: str
    kilobytes: int | None


def record(script: str, sample: bool) -> list[Event]:
    events = []
    domains = os.environ.get("PROFILER_DOMAINS", "").split(",")

    def note(frame: FrameType, what: str, _: object) -> None:
        name = frame.f_code.co_name
        category = "decoder_api" if name.startswith("decoder_") else "host"
        is_own = frame.f_code.co_filename == script and name.isidentifier()
        if is_own and what in ("call", "return") and category in ("host", *domains):
            memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if sample else None
            events.append(Event(time.monotonic_ns(), what == "call", name, category, memory))

    sys.setprofile(note)
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        sys.setprofile(None)
    return events


def write_trace(events: list[Event], path: Path) -> None:
    trace = TraceProtoBuilder()
    calls, memory = (trace.add_packet().track_descriptor for _ in range(2))
    calls.uuid, calls.name = CALLS, "Calls"
    memory.uuid, memory.name = MEMORY, "Memory Usage"
    memory.counter.unit_name = "kB"

    def add(nanos: int, **fields: object) -> None:
        packet = trace.add_packet()
        packet.timestamp, packet.trusted_packet_sequence_id = nanos, 1
        packet.track_event.CopyFrom(TrackEvent(**fields))

    for nanos, begins, name, category, kilobytes in events:
        if begins:
            add(nanos, track_uuid=CALLS, type=TrackEvent.TYPE_SLICE_BEGIN, name=name, categories=[category])
        else:
            add(nanos, track_uuid=CALLS, type=TrackEvent.TYPE_SLICE_END)
        if kilobytes is not None:
            add(nanos, track_uuid=MEMORY, type=TrackEvent.TYPE_COUNTER, counter_value=kilobytes)
    path.write_bytes(trace.serialize())


def write_database(events: list[Event], path: Path) -> None:
    with sqlite3.connect(path) as database:
        database.execute("CREATE TABLE calls (start, name, category)")
        database.execute("CREATE TABLE samples_memory (time, kilobytes)")
        calls = [(e.nanos, e.name, e.category) for e in events if e.begins]
        database.executemany("INSERT INTO calls VALUES (?, ?, ?)", calls)
        samples = [(e.nanos, e.kilobytes) for e in events if e.kilobytes is not None]
        database.executemany("INSERT INTO samples_memory VALUES (?, ?)", samples)


def main() -> None:
    sample = sys.argv[1] == "--sample"
    sys.argv = sys.argv[2 + sample :]
    events = record(sys.argv[0], sample)
    outputs = Path(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])
    write_trace(events, outputs / "decode.pftrace")
    if os.environ.get("PROFILER_DATABASE"):
        write_database(events, outputs / "decode.db")


if __name__ == "__main__":
    main()
