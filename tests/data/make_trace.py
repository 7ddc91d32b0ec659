"""Writes one recording through Perfetto's library and as Chrome JSON: two threads, and two counters."""

import json
import os

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import TracePacket, TrackEvent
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
for name, data in [
    ("t.pftrace", trace.serialize()),
    ("cut.proto", trace.serialize()[:-3]),
    ("t.json", json.dumps({"traceEvents": chrome}).encode()),
]:
    with open(name, "wb") as file:
        file.write(data)
