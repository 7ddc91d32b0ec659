//! Splits a Perfetto trace into packets, unpacks the compressed ones, and refuses those whose
//! slices or counters would go uncounted.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::packets::Packet;

/// Levels of compressed packets inside compressed packets.
const DEEPEST: usize = 4;

/// Calls `visit` with each packet, in order.
pub fn each_packet(input: &mut dyn BufRead, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
    packets(input, 0, visit)
}

/// The file is one message whose only field repeats, so it can be read without holding all of it.
fn packets(input: &mut dyn BufRead, depth: usize, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
    ensure!(depth <= DEEPEST, "its compression is nested more deeply than the limit of {DEEPEST}");
    let (mut bytes, mut number) = (Vec::new(), 0u64);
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
        number += 1;
        packet(&bytes, depth, visit).with_context(|| format!("packet {number}"))?;
    }
    Ok(())
}

fn packet(bytes: &[u8], depth: usize, visit: &mut dyn FnMut(Packet) -> Result<()>) -> Result<()> {
    let packet = Packet::decode(bytes)?;
    each_field(bytes, check_packet_field)?;
    for event in packet.ftrace.iter().flat_map(|bundle| &bundle.events) {
        each_field(event, check_ftrace_field)?;
    }
    let mut zlib = &packet.zlib_packets[..];
    while !zlib.is_empty() {
        let mut unpacked = BufReader::new(flate2::bufread::ZlibDecoder::new(&mut zlib));
        packets(&mut unpacked, depth + 1, visit).context("in its zlib data")?;
    }
    if !packet.zstd_packets.is_empty() {
        let unpacked = unpack_zstd(&packet.zstd_packets);
        unpacked.and_then(|bytes| packets(&mut &bytes[..], depth + 1, visit)).context("in its zstd data")?;
    }
    visit(packet)
}

/// ruzstd's own reader stops after one frame, and leaves the checksum to its caller.
fn unpack_zstd(mut input: &[u8]) -> Result<Vec<u8>> {
    let (mut decoder, mut unpacked) = (FrameDecoder::new(), Vec::new());
    while !input.is_empty() {
        let skipped = match StreamingDecoder::new_with_decoder(&mut input, &mut decoder) {
            Ok(mut frame) => frame.read_to_end(&mut unpacked).map(|_| None)?,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length, ..
            })) => Some(length),
            Err(error) => bail!("{error}"),
        };
        if let Some(length) = skipped {
            input = input.get(length as usize..).context("it is cut short")?;
        } else if let Some(stored) = decoder.get_checksum_from_data() {
            ensure!(Some(stored) == decoder.get_calculated_checksum(), "its checksum is wrong");
        }
    }
    Ok(unpacked)
}

/// Calls `check` with the number of each field of a message. Decoding passes over unknown ones in silence.
fn each_field(mut message: &[u8], check: fn(u32) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message)?;
        check(number)?;
        skip_field(wire_type, number, &mut message, DecodeContext::default())?;
    }
    Ok(())
}

/// The numbers are those of Perfetto's TracePacket.
fn check_packet_field(number: u32) -> Result<()> {
    let name = match number {
        // The fields of `Packet`.
        1 | 5 | 6 | 8 | 10..=13 | 41 | 44 | 50 | 58..=60 | 133 => return Ok(()),
        // About the recording: its writers, config, statistics, triggers and clocks.
        3 | 33..=36 | 42 | 46 | 48 | 51 | 69 | 72 | 78 | 79 | 82 | 87 | 89 | 90 | 98 | 107 | 109 | 113 => {
            return Ok(());
        }
        124..=126 | 134 | 138 | 139 | 141 | 900 => return Ok(()),
        // About the machine: its hardware, processes, threads, files, packages and logs.
        2
        | 4
        | 39
        | 43
        | 45
        | 47
        | 67
        | 70
        | 83
        | 86
        | 111
        | 117
        | 120
        | 122
        | 123
        | 127
        | 128
        | 130..=132 => return Ok(()),
        // The system's statistics of load, memory, frequency and power.
        7 | 9 | 38 | 40 | 68 | 71 | 73 | 77 | 91 | 115 | 118 | 119 | 129 | 140 => return Ok(()),
        // Samples of stacks and heaps, and their symbols.
        37 | 54 | 56 | 61 | 64 | 66 | 74 | 75 | 99..=103 | 135 => return Ok(()),
        49 => "perfetto_metatrace",
        52 => "gpu_counter_event",
        53 => "gpu_render_stage_event",
        57 => "graphics_frame_event",
        62 => "vulkan_memory_event",
        63 => "gpu_log",
        65 => "vulkan_api_event",
        84 => "statsd_atom",
        95 => "etw_events",
        110 => "pixel_modem_events",
        _ => bail!("rulegen does not know its field {number}, which may hold slices or counters"),
    };
    bail!("rulegen cannot read its {name}, which may hold slices or counters")
}

/// The numbers are those of Perfetto's FtraceEvent. Most kinds of event become slices or counters there.
fn check_ftrace_field(number: u32) -> Result<()> {
    match number {
        // The fields of every event, the scheduler's events, and those of tasks and CPU frequencies.
        1 | 2 | 4 | 5 | 11..=13 | 17..=20 | 114 | 235..=242 => Ok(()),
        _ => bail!(
            "rulegen cannot read its ftrace_events, of which one (field {number}) may be a slice or a counter"
        ),
    }
}
