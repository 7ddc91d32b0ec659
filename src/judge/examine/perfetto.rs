//! Reads the track events of a Perfetto protobuf trace, one packet at a time.

use std::io::{BufRead, BufReader, Read};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use prost::Message;
use rustc_hash::FxHashMap;

use super::packets::{Clock, Defaults, Packet, TrackEvent};
use super::trace::{Mark, Slice, Trace};

const STATE_CLEARED: u32 = 1;

// The kinds of track event.
const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;

/// What one writer's earlier packets mean for its later ones.
#[derive(Default)]
struct Sequence {
    categories: FxHashMap<u64, Rc<str>>,
    names: FxHashMap<u64, Rc<str>>,
    defaults: Defaults,
    clocks: FxHashMap<u32, Clock>,
}

#[derive(Default)]
struct Reader {
    sequences: FxHashMap<u32, Sequence>,
    track_names: FxHashMap<u64, Rc<str>>,
    sums: FxHashMap<u64, f64>,
    /// By track. A sequence's events with no track have one of their own.
    marks: FxHashMap<(u64, u32), Vec<Mark>>,
}

pub fn read(mut input: impl BufRead) -> Result<Trace> {
    let mut reader = Reader::default();
    reader.packets(&mut input, true)?;
    let named = |(track, sum): (&u64, &f64)| Some((reader.track_names.get(track)?.to_string(), *sum));
    let counters = reader.sums.iter().filter_map(named).collect();
    let marks = reader.marks.into_values().collect();
    Ok(Trace { marks, counters })
}

fn text(bytes: &[u8]) -> Rc<str> {
    String::from_utf8_lossy(bytes).into()
}

impl Reader {
    /// The file is one message whose only field repeats, so it can be read without holding all of it.
    fn packets(&mut self, input: &mut dyn BufRead, may_be_compressed: bool) -> Result<()> {
        let mut bytes = Vec::new();
        while !input.fill_buf()?.is_empty() {
            // A tag, and a length whose last byte has the high bit clear.
            bytes.clear();
            while bytes.len() < 2 || (bytes.len() < 11 && bytes.last().is_some_and(|byte| *byte >= 0x80)) {
                bytes.push(input.bytes().next().context("it is cut short")??);
            }
            ensure!(bytes[0] == b'\n', "it holds something that is no packet");
            let length = prost::decode_length_delimiter(&bytes[1..])?;
            bytes.clear();
            ensure!(input.take(length as u64).read_to_end(&mut bytes)? == length, "it is cut short");
            let packet = Packet::decode(&*bytes)?;
            if may_be_compressed && !packet.compressed_packets.is_empty() {
                self.packets(
                    &mut BufReader::new(flate2::read::ZlibDecoder::new(&*packet.compressed_packets)),
                    false,
                )?;
            }
            self.packet(packet);
        }
        Ok(())
    }

    fn packet(&mut self, packet: Packet) {
        let sequence = self.sequences.entry(packet.sequence).or_default();
        if packet.state_cleared || packet.sequence_flags & STATE_CLEARED != 0 {
            *sequence = Sequence { clocks: std::mem::take(&mut sequence.clocks), ..Sequence::default() };
        }
        if let Some(defaults) = packet.defaults {
            sequence.defaults = defaults;
        }
        if let Some(interned) = packet.interned {
            sequence
                .categories
                .extend(interned.categories.iter().map(|entry| (entry.iid, text(&entry.name))));
            sequence.names.extend(interned.names.iter().map(|entry| (entry.iid, text(&entry.name))));
        }
        if let Some(track) = packet.track_descriptor {
            self.track_names.insert(track.uuid, text(&[track.name, track.static_name].concat()));
        }
        let nanos = sequence.nanos(packet.timestamp.unwrap_or(0), packet.clock);
        let clocks = packet.clock_snapshot.into_iter().flat_map(|snapshot| snapshot.clocks);
        sequence.clocks.extend(clocks.map(|clock| (clock.id, clock)));
        let Some(event) = packet.track_event else { return };

        let none = TrackEvent::default();
        let default = sequence.defaults.event.as_ref().unwrap_or(&none);
        let track = event.track.or(default.track);
        let or_default = |own: &'_ Vec<u64>, default: &'_ Vec<u64>| {
            if own.is_empty() { default.clone() } else { own.clone() }
        };
        let whole = or_default(&event.extra_tracks, &default.extra_tracks)
            .into_iter()
            .zip(event.extra_values.iter().map(|v| *v as f64));
        let doubles = or_default(&event.extra_double_tracks, &default.extra_double_tracks)
            .into_iter()
            .zip(event.extra_double_values.iter().copied());
        let own = track
            .filter(|_| event.kind == COUNTER)
            .map(|track| (track, event.value as f64 + event.double_value));
        for (track, value) in whole.chain(doubles).chain(own) {
            *self.sums.entry(track).or_default() += value;
        }
        let begins = match event.kind {
            BEGIN => Some(sequence.slice(&event, None)),
            END => None,
            INSTANT => Some(sequence.slice(&event, Some(0))),
            _ => return,
        };
        self.marks
            .entry(track.map_or((0, packet.sequence), |track| (track, 0)))
            .or_default()
            .push(Mark { nanos, begins });
    }
}

impl Sequence {
    /// Perfetto's SDK writes each time as the step from the one before.
    fn nanos(&mut self, timestamp: u64, clock: Option<u32>) -> i64 {
        let Some(clock) = clock.or(self.defaults.clock).and_then(|id| self.clocks.get_mut(&id)) else {
            return timestamp as i64;
        };
        clock.timestamp =
            if clock.is_incremental { clock.timestamp.wrapping_add(timestamp) } else { timestamp };
        clock.timestamp.wrapping_mul(clock.unit_ns.unwrap_or(1)) as i64
    }

    fn slice(&self, event: &TrackEvent, duration: Option<i64>) -> Slice {
        let name =
            event.name_iid.and_then(|iid| self.names.get(&iid)).cloned().unwrap_or_else(|| text(&event.name));
        let interned = event.category_iids.iter().filter_map(|iid| self.categories.get(iid).cloned());
        let mut all: Vec<Rc<str>> = interned.chain(event.categories.iter().map(|name| text(name))).collect();
        Slice {
            name,
            categories: if all.len() == 1 { all.remove(0) } else { all.join(",").into() },
            duration,
        }
    }
}
