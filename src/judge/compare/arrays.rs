//! Compares numpy's `.npy` and `.npz` files as streams.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use npyz::Order;
use zip::ZipArchive;

use super::elements;
use super::header::Header;
use super::tiles::{reversed, tiles, unravel};
use super::{Differences, compare_bytes};
use crate::spec::Tolerance;

/// Small enough for the processor's cache.
pub const CHUNK: u64 = 1 << 14;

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

fn compare(mut actual: impl Data, mut wanted: impl Data, tolerance: Tolerance) -> Result<()> {
    let ours = Header::read(&mut actual).context("it is no readable array")?;
    let theirs = Header::read(&mut wanted).context("the reference is no readable array")?;
    let shape = &theirs.shape[..];
    ensure!(ours.shape == shape, "its shape is {:?}, and the reference has {shape:?}", ours.shape);
    let own = ours.element(tolerance.void_dtype)?;
    let other = theirs.element(tolerance.void_dtype).context("in the reference")?;
    let Some((own, other)) = own.zip(other) else {
        let hint = match tolerance.void_dtype.is_none() && (ours.is_void() || theirs.is_void()) {
            true => "; to compare raw bytes as bfloat16 or float8 numbers, set void_dtype in compare",
            false => "",
        };
        let [own, other] = [&ours, &theirs].map(Header::storage);
        ensure!(own == other, "it is stored as {own}, and the reference as {other}{hint}");
        return compare_bytes(actual, wanted).map_err(|error| anyhow::anyhow!("{error}{hint}"));
    };
    let count = theirs.count()?;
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
    let [is_fortran, other_is_fortran] = [&ours, &theirs].map(|header| header.order == Order::Fortran);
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
