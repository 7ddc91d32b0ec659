"""Writes one recording in each of Perfetto's encodings and as Chrome JSON: two threads, and two counters."""

import json
import os
import subprocess
import zlib

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TracePacket, TrackEvent
from perfetto.trace_builder.proto_builder import TraceProtoBuilder

os.chdir(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])
trace, chrome = TraceProtoBuilder(), []
# A name begins a slice, and None ends one. The same number is interned to another name on each thread.
THREADS = {1: ["main", "create", None, "decode", None, None], 2: ["decode", None, "decode", None]}
for thread, marks in THREADS.items():
    packet = trace.add_packet()
    packet.trusted_packet_sequence_id = thread
    packet.sequence_flags = TracePacket.SEQ_INCREMENTAL_STATE_CLEARED
    packet.track_descriptor.uuid = thread
    packet.track_descriptor.thread.pid, packet.track_descriptor.thread.tid = 9, thread
    packet.trace_packet_defaults.track_event_defaults.track_uuid = thread
    for iid, name in enumerate(dict.fromkeys(filter(None, marks)), 1):
        packet.interned_data.event_names.add(iid=iid, name=name)
    packet.interned_data.event_categories.add(iid=1, name="host")
    packet.interned_data.event_categories.add(iid=2, name="api")
for time in range(6):
    for thread, marks in THREADS.items():
        for name in marks[time : time + 1]:
            packet = trace.add_packet()
            packet.timestamp, packet.trusted_packet_sequence_id = 10 * time + thread, thread
            packet.sequence_flags = TracePacket.SEQ_NEEDS_INCREMENTAL_STATE
            packet.track_event.type = TrackEvent.TYPE_SLICE_BEGIN if name else TrackEvent.TYPE_SLICE_END
            chrome.append({"ph": "B" if name else "E", "ts": packet.timestamp, "pid": 9, "tid": thread})
            if name:
                packet.track_event.name_iid = list(dict.fromkeys(filter(None, marks))).index(name) + 1
                packet.track_event.category_iids.append(1 if name == "main" else 2)
                chrome[-1].update(name=name, cat="host" if name == "main" else "api")
for uuid, name, value in [(7, "GPU JPEG Activity", 0.5), (8, "Idle", 0.0)]:
    track = trace.add_packet().track_descriptor
    track.uuid, track.name = uuid, name
    track.counter.SetInParent()
    packet = trace.add_packet()
    packet.timestamp, packet.trusted_packet_sequence_id = 5, 1
    packet.track_event.CopyFrom(
        TrackEvent(type=TrackEvent.TYPE_COUNTER, track_uuid=uuid, double_counter_value=value)
    )
    chrome.append({"ph": "C", "ts": 5, "pid": 9, "name": name, "args": {"value": value}})


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def wrapped(**fields):
    return Trace(packet=[TracePacket(**fields)]).SerializeToString()


def as_legacy_events():
    """Times are deltas, but for one absolute time, which must not shift the later ones."""
    legacy, times = Trace(), {}
    for event in chrome:
        thread, iid = event.get("tid", 1), len(legacy.packet) + 1
        if thread not in times:
            start = legacy.packet.add(trusted_packet_sequence_id=thread, incremental_state_cleared=True)
            start.thread_descriptor.pid, start.thread_descriptor.tid = 9, thread
            start.thread_descriptor.reference_timestamp_us = times[thread] = -100
        packet = legacy.packet.add(trusted_packet_sequence_id=thread)
        packet.track_event.legacy_event.phase = ord(event["ph"])
        if event.get("name") == "create":
            packet.track_event.timestamp_absolute_us = event["ts"]
        else:
            packet.track_event.timestamp_delta_us, times[thread] = event["ts"] - times[thread], event["ts"]
        if "name" in event:
            packet.interned_data.event_names.add(iid=iid, name=event["name"])
            packet.track_event.legacy_event.name_iid = iid
            packet.track_event.categories.append(event.get("cat", ""))
        for name, value in event.get("args", {}).items():
            packet.interned_data.debug_annotation_names.add(iid=iid, name=name)
            packet.track_event.debug_annotations.add(name_iid=iid, double_value=value)
    return legacy.SerializeToString()


def as_bundle():
    packet = TracePacket()
    for index, event in enumerate(chrome):
        packet.chrome_events.string_table.add(index=index, value=event.get("name"))
        packet.chrome_events.trace_events.add(
            name_index=index,
            category_group_name=event.get("cat"),
            phase=ord(event["ph"]),
            timestamp=event["ts"],
            process_id=9,
            thread_id=event.get("tid"),
            args=[{"name": name, "double_value": value} for name, value in event.get("args", {}).items()],
        )
    return Trace(packet=[packet]).SerializeToString()


plain, skippable_frame = trace.serialize(), b"\x50\x2a\x4d\x18\1\0\0\0x"
frames = zstd(plain[:99]) + skippable_frame + zstd(plain[99:])
for name, data in [
    ("zstd.pftrace", wrapped(zstd_compressed_packets=frames)),
    (
        "nested.pftrace",
        wrapped(zstd_compressed_packets=zstd(wrapped(compressed_packets=zlib.compress(plain)))),
    ),
    ("legacy.pftrace", as_legacy_events()),
    ("bundle.pftrace", as_bundle()),
    ("t.pftrace", trace.serialize()),
    ("cut.proto", trace.serialize()[:-3]),
    ("t.json", json.dumps({"traceEvents": chrome}).encode()),
]:
    with open(name, "wb") as file:
        file.write(data)
