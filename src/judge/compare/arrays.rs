//! Compares numpy's `.npy` and `.npz` files as streams.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyHeader, Order};
use zip::ZipArchive;

use super::elements::{self, Element};
use super::tiles::{reversed, tiles, unravel};
use super::{Differences, compare_bytes};
use crate::limits::{ARRAY_HEADER, ARRAY_NESTING};
use crate::spec::Tolerance;

/// Small enough for the processor's cache.
const CHUNK: u64 = 1 << 14;

/// An array's data, after its header.
trait Data: Read + Sized {
    /// The same in a file that can be read anywhere, and where it starts.
    fn into_file(mut self) -> io::Result<(File, u64)> {
        let mut copy = tempfile::tempfile_in(
            std::env::var_os("TEST_TMPDIR").map_or_else(std::env::temp_dir, Into::into),
        )?;
        io::copy(&mut self, &mut copy)?;
        Ok((copy, 0))
    }
}

impl<R: Read> Data for zip::read::ZipFile<'_, R> {}

impl Data for File {
    fn into_file(mut self) -> io::Result<(File, u64)> {
        self.stream_position().map(|start| (self, start))
    }
}

pub fn compare_npy(actual: &Path, wanted: &Path, tolerance: Tolerance) -> Result<()> {
    compare(File::open(actual)?, File::open(wanted)?, tolerance)
}

pub fn compare_npz(actual: &Path, wanted: &Path, tolerance: Tolerance) -> Result<()> {
    let open = |path| {
        let archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        let names: BTreeSet<String> =
            archive.file_names().map(|name| name.map(Into::into)).collect::<Result<_, _>>()?;
        anyhow::Ok((archive, names))
    };
    let ((mut actual, ours), (mut wanted, theirs)) =
        (open(actual)?, open(wanted).context("in the reference")?);
    let mut objections = Vec::new();
    for name in ours.union(&theirs) {
        let outcome = match (ours.contains(name), theirs.contains(name)) {
            (true, true) => compare(actual.by_name(name)?, wanted.by_name(name)?, tolerance),
            (is_ours, _) => Err(anyhow::anyhow!("it is {}", if is_ours { "extra" } else { "missing" })),
        };
        objections
            .extend(outcome.err().map(|error| format!("array {}: {error:#}", name.trim_end_matches(".npy"))));
    }
    ensure!(objections.is_empty(), "{}", objections.join("; "));
    Ok(())
}

fn header(array: &mut impl Read) -> Result<NpyHeader> {
    let mut start = [0; 12];
    array.read_exact(&mut start)?;
    // After the magic word come the version, and a length of two bytes or four.
    let [_, _, _, _, _, _, version, _, a, b, c, d] = start;
    let (text, length) = match version {
        _ if !start.starts_with(b"\x93NUMPY") => (start.len(), 0),
        ..=1 => (10, u32::from_le_bytes([a, b, 0, 0])),
        _ => (12, u32::from_le_bytes([a, b, c, d])),
    };
    ensure!(length <= ARRAY_HEADER, "its header is longer than the limit of {ARRAY_HEADER} bytes");
    let mut bytes = start.to_vec();
    array.take((text + length as usize).saturating_sub(start.len()) as u64).read_to_end(&mut bytes)?;
    // The parser's time doubles with each level.
    let depths = bytes[text..].iter().scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(b"([{".contains(byte))).saturating_sub(b")]}".contains(byte).into());
        Some(*depth)
    });
    ensure!(
        depths.max() <= Some(ARRAY_NESTING),
        "its header is nested more deeply than the limit of {ARRAY_NESTING}"
    );
    Ok(NpyHeader::from_reader(&bytes[..])?)
}

fn compare(mut actual: impl Data, mut wanted: impl Data, tolerance: Tolerance) -> Result<()> {
    let ours = header(&mut actual).context("it is no readable array")?;
    let theirs = header(&mut wanted).context("the reference is no readable array")?;
    let shape = theirs.shape();
    ensure!(ours.shape() == shape, "its shape is {:?}, and the reference has {shape:?}", ours.shape());
    let Some((own, other)) = Element::of(&ours.dtype()).zip(Element::of(&theirs.dtype())) else {
        let [own, other] = [&ours, &theirs]
            .map(|header| format!("{} in {:?} order", header.dtype().descr(), header.order()));
        ensure!(own == other, "it is stored as {own}, and the reference as {other}");
        return compare_bytes(actual, wanted);
    };
    let Some(count) = shape.iter().try_fold(1u64, |count, size| count.checked_mul(*size)) else {
        bail!("its shape is absurd")
    };
    let mut differences = Differences::default();
    let mut hold = |a: &mut [u8], b: &mut [u8], index: &dyn Fn(usize) -> Vec<u64>| {
        own.make_little_endian(a);
        other.make_little_endian(b);
        elements::compare(
            (own, a),
            (other, b),
            tolerance,
            &|at| format!("{:?}", index(at)),
            &mut differences,
        );
    };
    let [is_fortran, other_is_fortran] = [&ours, &theirs].map(|header| header.order() == Order::Fortran);
    let is_over = if is_fortran == other_is_fortran || count == 0 {
        let (mut a, mut b) = (Vec::new(), Vec::new());

        let index =
            |at: u64| if is_fortran { reversed(&unravel(at, &reversed(shape))) } else { unravel(at, shape) };
        for first in (0..count).step_by(CHUNK as usize) {
            let length = CHUNK.min(count - first) as usize;
            a.resize(length * own.size, 0);
            b.resize(length * other.size, 0);
            actual.read_exact(&mut a).context("it is cut short")?;
            wanted.read_exact(&mut b).context("the reference is cut short")?;
            hold(&mut a, &mut b, &|at| index(first + at as u64));
        }
        actual.read(&mut [0])? + wanted.read(&mut [0])? == 0
    } else {
        let ((actual, start), (wanted, other_start)) = (actual.into_file()?, wanted.into_file()?);
        for tile in tiles(shape) {
            let mut a = tile.read(&actual, start, shape, own.size, is_fortran).context("it is cut short")?;
            let mut b = tile
                .read(&wanted, other_start, shape, other.size, other_is_fortran)
                .context("the reference is cut short")?;
            let runs = a.chunks_mut(CHUNK as usize * own.size).zip(b.chunks_mut(CHUNK as usize * other.size));
            runs.enumerate()
                .for_each(|(run, (a, b))| hold(a, b, &|at| tile.index(run * CHUNK as usize + at)));
        }
        let [own_end, other_end] =
            [(start, own), (other_start, other)].map(|(start, element)| start + count * element.size as u64);
        actual.metadata()?.len() == own_end && wanted.metadata()?.len() == other_end
    };
    // numpy.save can put several arrays into one file.
    ensure!(is_over, "more follows its array; write one array to a .npy file, or several to a .npz file");
    differences.verdict(tolerance)
}
