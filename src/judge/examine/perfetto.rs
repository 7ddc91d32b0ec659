//! Turns the packets of a Perfetto trace into slices and counters.

use std::io::BufRead;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::chrome::Recording;
use super::packets::{
    Clock, Defaults, InternedName, LegacyEvent, Packet, Thread, TrackDescriptor, TrackEvent, text,
};
use super::phase::{Nesting, Phase, Role};
use super::stream;
use super::trace::{Mark, Slice, Trace};

const STATE_CLEARED: u32 = 1;

// The kinds of track event.
const BEGIN: i32 = 1;
const END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;

// The scopes of a legacy instant event that take it off its thread.
const GLOBAL_SCOPE: i32 = 1;
const PROCESS_SCOPE: i32 = 2;

/// A process id and a thread id.
type ThreadId = (i32, i64);

#[derive(PartialEq, Eq, Hash)]
enum Track {
    Uuid(u64),
    /// A thread that no track descriptor has named.
    Thread(ThreadId),
    /// For a sequence's events that have neither a track nor a thread.
    Sequence(u32),
    /// For legacy instant events of a whole process or trace, which all have depth 0.
    Instants,
    /// For legacy events with an id. Only a local id belongs to a process.
    Async {
        id: u64,
        pid: Option<i32>,
        group: Rc<str>,
        scope: Rc<str>,
    },
}

/// Strings that a sequence refers to by number.
#[derive(Default)]
struct Interned(FxHashMap<u64, Rc<str>>);

/// What one writer's earlier packets mean for its later ones.
#[derive(Default)]
struct Sequence {
    categories: Interned,
    names: Interned,
    annotation_names: Interned,
    defaults: Defaults,
    clocks: FxHashMap<u32, Clock>,
    thread: Option<ThreadId>,
    /// The time to which a legacy event's delta is added.
    micros: Option<i64>,
}

#[derive(Default)]
struct Tracks {
    names: FxHashMap<u64, Rc<str>>,
    of_threads: FxHashMap<ThreadId, u64>,
    sums: FxHashMap<u64, f64>,
    marks: FxHashMap<Track, Vec<Mark>>,
    /// Bundles of Chrome's events, and legacy counters.
    chrome: Recording,
}

pub fn read(mut input: impl BufRead) -> Result<Trace> {
    let (mut sequences, mut tracks) = (FxHashMap::<u32, Sequence>::default(), Tracks::default());
    stream::each_packet(&mut input, &mut |mut packet| {
        let sequence = sequences.entry(packet.sequence).or_default();
        let nanos = sequence.advance(&mut packet)?;
        if let Some(descriptor) = packet.track_descriptor {
            tracks.describe(descriptor);
        }
        if let Some(bundle) = &packet.chrome_events {
            tracks.chrome.add_bundle(bundle)?;
        }
        packet.track_event.map_or(Ok(()), |event| tracks.add(&event, nanos, packet.sequence, sequence))
    })?;
    let mut trace = tracks.chrome.finish();
    trace.marks.extend(tracks.marks.into_values());
    for (track, sum) in tracks.sums {
        let name = tracks
            .names
            .get(&track)
            .with_context(|| format!("the counter track {track} has no descriptor"))?;
        trace.counters.push((name.to_string(), sum));
    }
    Ok(trace)
}

impl Tracks {
    fn describe(&mut self, track: TrackDescriptor) {
        // A later descriptor of the same track need not repeat the name.
        let (name, known) = (
            [track.name, track.static_name, track.atrace_name].concat(),
            self.names.entry(track.uuid).or_default(),
        );
        if !name.is_empty() {
            *known = text(&name);
        }
        if let Some(Thread { pid, tid, .. }) = track.thread {
            self.of_threads.insert((pid, tid), track.uuid);
            if let Some(earlier) = self.marks.remove(&Track::Thread((pid, tid))) {
                self.marks.entry(Track::Uuid(track.uuid)).or_default().extend(earlier);
            }
        }
    }

    fn add(&mut self, event: &TrackEvent, nanos: i64, sequence_id: u32, sequence: &Sequence) -> Result<()> {
        let (no_event, no_legacy) = (TrackEvent::default(), LegacyEvent::default());
        let default = sequence.defaults.event.as_ref().unwrap_or(&no_event);
        let legacy = event.legacy.as_ref().unwrap_or(&no_legacy);
        let uuid = event.track.or(default.track);
        let whole = event.extra_values.iter().map(|value| *value as f64);
        self.add_values(whole, &event.extra_tracks, &default.extra_tracks)?;
        let doubles = event.extra_double_values.iter().copied();
        self.add_values(doubles, &event.extra_double_tracks, &default.extra_double_tracks)?;
        let on_thread = |role| Phase { role, nesting: Nesting::Thread };
        let Phase { role, nesting } = match (event.kind, legacy.phase) {
            (COUNTER, _) => {
                return self.add_values([event.value as f64 + event.double_value], uuid.as_slice(), &[]);
            }
            (_, Some(code)) => Phase::of(&Phase::letter(code))?,
            (BEGIN, None) => on_thread(Role::Begin),
            (END, None) => on_thread(Role::End),
            (INSTANT, None) => on_thread(Role::Instant),
            (0, None) => bail!("its track event has neither a type nor a phase"),
            (kind, None) => bail!("rulegen cannot read a track event of type {kind}"),
        };
        let thread = match (legacy.pid, legacy.tid, sequence.thread) {
            (Some(pid), tid, _) => Some((pid, tid.map_or(-1, i64::from))),
            (None, Some(tid), own) => Some((own.map_or(0, |(pid, _)| pid), tid.into())),
            (None, None, own) => own,
        };
        let pid = thread.map_or(0, |(pid, _)| pid);
        let name = || {
            sequence
                .names
                .get_or(&event.name, if event.name_iid == 0 { legacy.name_iid } else { event.name_iid })
        };
        let slice = |duration| {
            anyhow::Ok(Some(Slice { name: name()?, categories: sequence.categories_of(event)?, duration }))
        };
        let begins = match role {
            Role::Begin => slice(None)?,
            Role::Complete => slice(Some(legacy.duration_micros.saturating_mul(1000)))?,
            Role::Instant => slice(Some(0))?,
            Role::End => None,
            Role::Counter => {
                for one in &event.annotations {
                    let series = sequence.annotation_names.get_or(&one.name, one.name_iid)?;
                    self.chrome.add_to_counter(
                        &name()?,
                        &series,
                        pid,
                        one.unsigned as f64 + one.signed as f64 + one.double,
                    );
                }
                return Ok(());
            }
            Role::Other => return Ok(()),
        };
        let by_id = |group| {
            let id = legacy
                .unscoped_id
                .or(legacy.global_id)
                .or(legacy.local_id)
                .context("its async event has no id")?;
            anyhow::Ok(Track::Async {
                id,
                pid: legacy.local_id.map(|_| pid),
                group,
                scope: text(&legacy.id_scope),
            })
        };
        let track = match (nesting, uuid, thread) {
            (Nesting::IdAndCategory, ..) => by_id(sequence.categories_of(event)?)?,
            (Nesting::IdAndName, ..) => by_id(name()?)?,
            _ if role == Role::Instant && matches!(legacy.instant_scope, GLOBAL_SCOPE | PROCESS_SCOPE) => {
                Track::Instants
            }
            // A legacy event names track 0 to set the sequence's default track aside.
            (_, Some(uuid), _) if uuid != 0 || event.legacy.is_none() => Track::Uuid(uuid),
            (_, _, Some(thread)) => {
                self.of_threads.get(&thread).map_or(Track::Thread(thread), |uuid| Track::Uuid(*uuid))
            }
            (_, _, None) => Track::Sequence(sequence_id),
        };
        self.marks.entry(track).or_default().push(Mark { nanos, begins });
        Ok(())
    }

    /// Adds each value to the counter track at its place in `own`, or in `default` if `own` is empty.
    fn add_values(
        &mut self,
        values: impl IntoIterator<Item = f64>,
        own: &[u64],
        default: &[u64],
    ) -> Result<()> {
        let tracks = if own.is_empty() { default } else { own };
        for (at, value) in values.into_iter().enumerate() {
            ensure!(at < tracks.len(), "it has a counter value without a track");
            *self.sums.entry(tracks[at]).or_default() += value;
        }
        Ok(())
    }
}

impl Interned {
    fn extend(&mut self, entries: &[InternedName]) {
        self.0.extend(entries.iter().map(|entry| (entry.iid, text(&entry.name))));
    }

    fn get(&self, iid: u64) -> Result<Rc<str>> {
        let missing = || {
            format!(
                "it uses the interned string {iid}, which no earlier packet defines; the trace may have lost packets"
            )
        };
        self.0.get(&iid).cloned().with_context(missing)
    }

    /// The string of `iid`, or `inline` if the id is 0.
    fn get_or(&self, inline: &[u8], iid: u64) -> Result<Rc<str>> {
        if iid == 0 { Ok(text(inline)) } else { self.get(iid) }
    }
}

impl Sequence {
    /// Takes in what the packet changes, and gives the time of its event in nanoseconds.
    fn advance(&mut self, packet: &mut Packet) -> Result<i64> {
        if packet.state_cleared || packet.sequence_flags & STATE_CLEARED != 0 {
            *self = Sequence {
                clocks: std::mem::take(&mut self.clocks),
                thread: self.thread,
                ..Sequence::default()
            };
        }
        if let Some(defaults) = packet.defaults.take() {
            self.defaults = defaults;
        }
        if let Some(interned) = &packet.interned {
            self.categories.extend(&interned.categories);
            self.names.extend(&interned.names);
            self.annotation_names.extend(&interned.annotation_names);
        }
        if let Some(thread) =
            packet.thread.as_ref().or_else(|| packet.track_descriptor.as_ref()?.thread.as_ref())
        {
            self.thread = Some((thread.pid, thread.tid));
            self.micros = thread.reference_micros.or(self.micros).or(Some(0));
        }
        let nanos = self.nanos(packet.timestamp.unwrap_or(0), packet.clock);
        let clocks = packet.clock_snapshot.take().into_iter().flat_map(|snapshot| snapshot.clocks);
        self.clocks.extend(clocks.map(|clock| (clock.id, clock)));
        let micros = match &packet.track_event {
            Some(TrackEvent { delta_micros: Some(delta), .. }) => {
                let last =
                    self.micros.context("its time is a delta, but no thread descriptor came before it")?;
                Some(*self.micros.insert(last.saturating_add(*delta)))
            }
            event => event.as_ref().and_then(|event| event.absolute_micros),
        };
        Ok(micros.map_or(nanos, |micros| micros.saturating_mul(1000)))
    }

    /// Perfetto's SDK writes each time as the step from the one before.
    fn nanos(&mut self, timestamp: u64, clock: Option<u32>) -> i64 {
        let Some(clock) = clock.or(self.defaults.clock).and_then(|id| self.clocks.get_mut(&id)) else {
            return timestamp as i64;
        };
        clock.timestamp =
            if clock.is_incremental { clock.timestamp.wrapping_add(timestamp) } else { timestamp };
        clock.timestamp.wrapping_mul(clock.unit_ns.unwrap_or(1)) as i64
    }

    /// Comma-separated.
    fn categories_of(&self, event: &TrackEvent) -> Result<Rc<str>> {
        let interned = event.category_iids.iter().map(|iid| self.categories.get(*iid));
        let mut all =
            interned.chain(event.categories.iter().map(|name| Ok(text(name)))).collect::<Result<Vec<_>>>()?;
        Ok(if all.len() == 1 { all.remove(0) } else { all.join(",").into() })
    }
}
