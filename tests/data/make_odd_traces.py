"""Writes a trace with each kind of legacy event, and in odd/ traces with one slice and something unusual."""

import json
import os
import subprocess
import zlib
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent

os.chdir(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])


def trace(*packets):
    return Trace(packet=packets).SerializeToString()


def event(**fields):
    return TracePacket(trusted_packet_sequence_id=1, track_event=fields)


def legacy(micros, phase, name, **fields):
    return event(timestamp_absolute_us=micros, name=name, legacy_event={"phase": ord(phase), **fields})


Path("phases").write_bytes(
    trace(
        TracePacket(trusted_packet_sequence_id=1, thread_descriptor={"pid": 9, "tid": 1}),
        legacy(2, "X", "complete", duration_us=3),
        TracePacket(track_descriptor={"uuid": 5, "thread": {"pid": 9, "tid": 1}}),
        TracePacket(
            timestamp=1000, track_event={"type": "TYPE_SLICE_BEGIN", "name": "typed", "track_uuid": 5}
        ),
        legacy(3, "R", "mark"),
        legacy(3, "I", "global", instant_event_scope="SCOPE_GLOBAL"),
        legacy(3, "B", "other thread", tid_override=2),
        legacy(6, "s", "flow", unscoped_id=1),
        legacy(7, "b", "outer", unscoped_id=1),
        legacy(8, "b", "inner", unscoped_id=1, tid_override=2),
        legacy(8, "b", "other id", unscoped_id=2),
        legacy(9, "S", "old", unscoped_id=1),
        legacy(10, "F", "old", unscoped_id=1),
        legacy(11, "S", "old", unscoped_id=1),
        legacy(12, "S", "step", unscoped_id=3),
        legacy(13, "T", "step", unscoped_id=3),
    )
)

main = trace(event(type=TrackEvent.TYPE_INSTANT, name="main"))
other = trace(event(type=TrackEvent.TYPE_INSTANT, name="other"))
zstd = subprocess.run(["zstd", "-c"], input=other, capture_output=True, check=True).stdout
deep = other
for _ in range(5):
    deep = trace(TracePacket(compressed_packets=zlib.compress(deep)))
ordinary = ["trace_config", "trace_stats", "process_tree", "process_stats", "sys_stats", "system_info"]
ordinary += ["service_event", "trace_uuid", "process_descriptor", "ftrace_stats", "perf_sample", "cpu_info"]
Path("odd").mkdir()
for name, data in {
    "ordinary": trace(
        *[TracePacket(trusted_uid=1, trusted_pid=2, **{field: {}}) for field in ordinary],
        TracePacket(synchronization_marker=b"x", previous_packet_dropped=1, first_packet_on_sequence=True),
        TracePacket(ftrace_events={"event": [{"timestamp": 1, "pid": 2, "sched_switch": {}}]}),
        TracePacket(chrome_events={"metadata": [{"name": "os"}]}),
        legacy(1, "M", "thread_name"),
    ),
    "gpu": trace(TracePacket(gpu_render_stage_event={"duration": 1})),
    "future": b"\n\3\xa2\x1f\0",
    "atrace": trace(TracePacket(ftrace_events={"event": [{"print": {"buf": "B|9|main"}}]})),
    "type": trace(event(type=TrackEvent.TYPE_STATE)),
    "no-type": trace(event(name="main")),
    "phase": trace(legacy(1, "Z", "main")),
    "name": trace(event(type=TrackEvent.TYPE_INSTANT, name_iid=7)),
    "category": trace(event(type=TrackEvent.TYPE_INSTANT, category_iids=[8])),
    "delta": trace(event(type=TrackEvent.TYPE_INSTANT, timestamp_delta_us=1)),
    "no-id": trace(legacy(1, "b", "other")),
    "no-track": trace(event(type=TrackEvent.TYPE_COUNTER, counter_value=1)),
    "no-descriptor": trace(event(type=TrackEvent.TYPE_COUNTER, counter_value=1, track_uuid=4)),
    "bundled-json": trace(TracePacket(chrome_events={"legacy_json_trace": [{"data": "{}"}]})),
    "bundled-name": trace(
        TracePacket(chrome_events={"trace_events": [{"phase": ord("B"), "name_index": 3}]})
    ),
    "zstd-junk": trace(TracePacket(zstd_compressed_packets=b"not zstd")),
    "zstd-cut": trace(TracePacket(zstd_compressed_packets=zstd[:-2])),
    "zstd-changed": trace(TracePacket(zstd_compressed_packets=zstd.replace(b"other", b"Other"))),
    "zlib-cut": trace(TracePacket(compressed_packets=zlib.compress(other)[:2])),
    "zlib-tail": trace(TracePacket(compressed_packets=zlib.compress(other) + b"junk")),
    "deep": deep,
}.items():
    Path("odd", name).write_bytes(main + data)
events = [{"ph": "i", "name": "main"}]
Path("odd/ordinary.json").write_text(json.dumps([*events, {"ph": "M", "name": "thread_name"}, {}]))
Path("odd/phase.json").write_text(json.dumps([*events, {"ph": "Z", "name": "main"}]))
Path("odd/system.json").write_text(
    json.dumps({"traceEvents": events, "systemTraceEvents": "t-9 [0] 1.0: tracing_mark_write: B|9|main"})
)
