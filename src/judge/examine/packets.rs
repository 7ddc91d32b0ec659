//! The fields of Perfetto's trace packets that matter to `check.trace`.

use std::rc::Rc;

use prost::Message;

/// Strings are decoded as bytes, since writers do not always keep to UTF-8.
pub fn text(bytes: &[u8]) -> Rc<str> {
    String::from_utf8_lossy(bytes).into()
}

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "1")]
    pub ftrace: Option<FtraceBundle>,
    #[prost(message, optional, tag = "5")]
    pub chrome_events: Option<ChromeBundle>,
    #[prost(message, optional, tag = "6")]
    pub clock_snapshot: Option<ClockSnapshot>,
    #[prost(uint64, optional, tag = "8")]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub sequence: u32,
    #[prost(message, optional, tag = "11")]
    pub track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub interned: Option<Interned>,
    #[prost(uint32, tag = "13")]
    pub sequence_flags: u32,
    #[prost(bool, tag = "41")]
    pub state_cleared: bool,
    #[prost(message, optional, tag = "44")]
    pub thread: Option<Thread>,
    #[prost(bytes = "vec", tag = "50")]
    pub zlib_packets: Vec<u8>,
    #[prost(uint32, optional, tag = "58")]
    pub clock: Option<u32>,
    #[prost(message, optional, tag = "59")]
    pub defaults: Option<Defaults>,
    #[prost(message, optional, tag = "60")]
    pub track_descriptor: Option<TrackDescriptor>,
    #[prost(bytes = "vec", tag = "133")]
    pub zstd_packets: Vec<u8>,
}

/// Also stands for TrackEventDefaults, whose fields have the same numbers.
#[derive(Message)]
pub struct TrackEvent {
    #[prost(int64, optional, tag = "1")]
    pub delta_micros: Option<i64>,
    #[prost(uint64, repeated, tag = "3")]
    pub category_iids: Vec<u64>,
    #[prost(message, repeated, tag = "4")]
    pub annotations: Vec<Annotation>,
    #[prost(message, optional, tag = "6")]
    pub legacy: Option<LegacyEvent>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "10")]
    pub name_iid: u64,
    #[prost(uint64, optional, tag = "11")]
    pub track: Option<u64>,
    #[prost(int64, repeated, tag = "12")]
    pub extra_values: Vec<i64>,
    #[prost(int64, optional, tag = "16")]
    pub absolute_micros: Option<i64>,
    #[prost(bytes = "vec", repeated, tag = "22")]
    pub categories: Vec<Vec<u8>>,
    #[prost(bytes = "vec", tag = "23")]
    pub name: Vec<u8>,
    #[prost(int64, tag = "30")]
    pub value: i64,
    #[prost(uint64, repeated, tag = "31")]
    pub extra_tracks: Vec<u64>,
    #[prost(double, tag = "44")]
    pub double_value: f64,
    #[prost(uint64, repeated, tag = "45")]
    pub extra_double_tracks: Vec<u64>,
    #[prost(double, repeated, tag = "46")]
    pub extra_double_values: Vec<f64>,
}

#[derive(Message)]
pub struct Interned {
    #[prost(message, repeated, tag = "1")]
    pub categories: Vec<InternedName>,
    #[prost(message, repeated, tag = "2")]
    pub names: Vec<InternedName>,
    #[prost(message, repeated, tag = "3")]
    pub annotation_names: Vec<InternedName>,
}

#[derive(Message)]
pub struct InternedName {
    #[prost(uint64, tag = "1")]
    pub iid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
}

#[derive(Message)]
pub struct Defaults {
    #[prost(message, optional, tag = "11")]
    pub event: Option<TrackEvent>,
    #[prost(uint32, optional, tag = "58")]
    pub clock: Option<u32>,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<Thread>,
    #[prost(bytes = "vec", tag = "10")]
    pub static_name: Vec<u8>,
    #[prost(bytes = "vec", tag = "13")]
    pub atrace_name: Vec<u8>,
}

#[derive(Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = "1")]
    pub clocks: Vec<Clock>,
}

#[derive(Message)]
pub struct Clock {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(uint64, tag = "2")]
    pub timestamp: u64,
    #[prost(bool, tag = "3")]
    pub is_incremental: bool,
    #[prost(uint64, optional, tag = "4")]
    pub unit_ns: Option<u64>,
}

#[derive(Message)]
pub struct LegacyEvent {
    #[prost(uint64, tag = "1")]
    pub name_iid: u64,
    #[prost(int32, optional, tag = "2")]
    pub phase: Option<i32>,
    #[prost(int64, tag = "3")]
    pub duration_micros: i64,
    #[prost(uint64, optional, tag = "6")]
    pub unscoped_id: Option<u64>,
    #[prost(bytes = "vec", tag = "7")]
    pub id_scope: Vec<u8>,
    #[prost(uint64, optional, tag = "10")]
    pub local_id: Option<u64>,
    #[prost(uint64, optional, tag = "11")]
    pub global_id: Option<u64>,
    #[prost(int32, tag = "14")]
    pub instant_scope: i32,
    #[prost(int32, optional, tag = "18")]
    pub pid: Option<i32>,
    #[prost(int32, optional, tag = "19")]
    pub tid: Option<i32>,
}

/// A DebugAnnotation. Those of a legacy counter event hold its values.
#[derive(Message)]
pub struct Annotation {
    #[prost(uint64, tag = "1")]
    pub name_iid: u64,
    #[prost(uint64, tag = "3")]
    pub unsigned: u64,
    #[prost(int64, tag = "4")]
    pub signed: i64,
    #[prost(double, tag = "5")]
    pub double: f64,
    #[prost(bytes = "vec", tag = "10")]
    pub name: Vec<u8>,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, tag = "1")]
    pub pid: i32,
    #[prost(int64, tag = "2")]
    pub tid: i64,
    #[prost(int64, optional, tag = "6")]
    pub reference_micros: Option<i64>,
}

#[derive(Message)]
pub struct ChromeBundle {
    #[prost(message, repeated, tag = "1")]
    pub events: Vec<ChromeEvent>,
    #[prost(message, repeated, tag = "3")]
    pub strings: Vec<ChromeString>,
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub ftrace_text: Vec<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "5")]
    pub json_text: Vec<Vec<u8>>,
}

#[derive(Message)]
pub struct ChromeEvent {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    #[prost(int64, tag = "2")]
    pub micros: i64,
    #[prost(int32, tag = "3")]
    pub phase: i32,
    #[prost(int32, tag = "4")]
    pub tid: i32,
    #[prost(int64, tag = "5")]
    pub duration_micros: i64,
    #[prost(bytes = "vec", tag = "7")]
    pub id_scope: Vec<u8>,
    #[prost(uint64, tag = "8")]
    pub id: u64,
    #[prost(bytes = "vec", tag = "10")]
    pub categories: Vec<u8>,
    #[prost(int32, tag = "11")]
    pub pid: i32,
    #[prost(message, repeated, tag = "14")]
    pub args: Vec<ChromeArg>,
    #[prost(uint32, optional, tag = "15")]
    pub name_index: Option<u32>,
    #[prost(uint32, optional, tag = "16")]
    pub categories_index: Option<u32>,
}

#[derive(Message)]
pub struct ChromeArg {
    #[prost(bytes = "vec", tag = "1")]
    pub name: Vec<u8>,
    #[prost(uint64, tag = "3")]
    pub unsigned: u64,
    #[prost(int64, tag = "4")]
    pub signed: i64,
    #[prost(double, tag = "5")]
    pub double: f64,
    #[prost(uint32, optional, tag = "9")]
    pub name_index: Option<u32>,
}

#[derive(Message)]
pub struct ChromeString {
    #[prost(bytes = "vec", tag = "1")]
    pub value: Vec<u8>,
    #[prost(uint32, tag = "2")]
    pub index: u32,
}

#[derive(Message)]
pub struct FtraceBundle {
    #[prost(bytes = "vec", repeated, tag = "2")]
    pub events: Vec<Vec<u8>>,
}
