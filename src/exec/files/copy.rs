//! Puts one input into a tree, and later tells whether it is still as it was put there.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use elf::abi::{DT_RPATH, DT_RUNPATH, PT_INTERP};
use elf::{ElfStream, endian::AnyEndian};
use rustc_hash::FxHashSet;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, futimens, ioctl_ficlone, utimensat};

use super::Content;
use super::shared::{Key, SharedCopies};
use crate::file::{self, Stamp};
use crate::limits;

/// How many bytes of copies a tree has to itself, so that disk use does not grow with the workers.
pub const OWN_BYTES: u64 = 1 << 20;
const BLOCK: u64 = 4096;

/// How an input got into a tree. `stamp` is that of the file or link in the tree.
#[derive(Clone, Copy)]
pub struct Placed {
    pub stamp: Stamp,
    pub way: Way,
}

#[derive(Clone, Copy)]
pub enum Way {
    /// No other tree has it. It takes that much of [`OWN_BYTES`].
    Own(u64),
    Shared(Key),
    /// A symbolic link to the original, which had that version.
    Uncopied(Key),
}

/// A change to an input that can have reached another job.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Damage {
    /// The original at that path has changed.
    Original(PathBuf),
    /// The copy at that path in the tree has changed, and another worker has had it.
    SharedCopy(String),
}

pub struct Copier {
    pub shared: SharedCopies,
    /// The devices from which a reflink has failed.
    no_reflinks: FxHashSet<u64>,
    /// A small copy that is no longer wanted. To fill it again costs less than to make a file.
    spare: Option<(PathBuf, Stamp)>,
}

impl Copier {
    pub fn new(shared: PathBuf) -> Copier {
        Copier { shared: SharedCopies::new(shared), no_reflinks: FxHashSet::default(), spare: None }
    }

    /// Removes an input, or leaves it in place as the spare.
    pub fn discard(&mut self, place: PathBuf, placed: Option<Placed>) -> io::Result<()> {
        let is_only_here =
            |stamp| place.symlink_metadata().is_ok_and(|now| now.nlink() == 1 && Stamp::from(&now) == stamp);
        match placed {
            Some(Placed { way: Way::Own(1..), stamp }) if self.spare.is_none() && is_only_here(stamp) => {
                self.spare = Some((place, stamp));
                Ok(())
            }
            _ => fs::remove_file(&place).or_else(|_| file::remove(&place)),
        }
    }

    pub fn remove_spare(&mut self) -> io::Result<()> {
        self.spare.take().map_or(Ok(()), |(path, _)| fs::remove_file(path))
    }

    fn write_own(&mut self, original: Original, bytes: &[u8], place: &Path) -> io::Result<File> {
        let mode = original.stamp.mode;
        let Some((spare, old)) = self.spare.take_if(|(_, old)| old.mode == mode && mode & 0o200 != 0) else {
            return original.copy_to(place, |mut copy| copy.write_all(bytes));
        };
        fs::rename(spare, place)?;
        let mut copy = File::options().write(true).open(place)?;
        copy.write_all(bytes)?;
        if old.size > original.stamp.size {
            copy.set_len(original.stamp.size)?;
        }
        futimens(&copy, &times(original.time_of_copies()))?;
        Ok(copy)
    }

    /// A file gets a copy of its own if that fits in `room`, or unless it `may_share`.
    pub fn place(&mut self, content: &Content, place: &Path, room: u64, may_share: bool) -> Result<Placed> {
        match content {
            Content::File(origin) | Content::Program(origin) => {
                let meta = fs::metadata(origin)?;
                if meta.is_file() {
                    let is_program = matches!(content, Content::Program(_));
                    return self.place_file(
                        Original { path: origin, stamp: (&meta).into() },
                        is_program,
                        place,
                        room,
                        may_share,
                    );
                }
                symlink(origin, place)?;
            }
            Content::Link(target) => symlink(target, place)?,
            Content::Script(text) => {
                let mut file = create(place, 0o555)?;
                file.write_all(text.as_bytes())?;
                futimens(&file, &times((0, 0)))?;
            }
            Content::EmptyFolder => {
                fs::create_dir(place)?;
                utimensat(CWD, place, &times((0, 0)), AtFlags::empty())?;
            }
        }
        Ok(Placed { stamp: Stamp::at(place)?, way: Way::Own(0) })
    }

    fn place_file(
        &mut self,
        original: Original,
        is_program: bool,
        place: &Path,
        room: u64,
        may_share: bool,
    ) -> Result<Placed> {
        let Stamp { size, mode, .. } = original.stamp;
        let cost = size.max(1).next_multiple_of(BLOCK);
        let placed = |way| Ok(Placed { stamp: Stamp::at(place)?, way });
        let (is_executable, is_setuid) = (mode & 0o111 != 0, mode & 0o6000 != 0);
        if is_executable && (is_program || is_setuid) {
            return placed(self.link_to(original, place)?);
        } else if cost <= room {
            let mut bytes = vec![0; size as usize];
            File::open(original.path)?.read_exact(&mut bytes)?;
            if is_executable && finds_libraries_by_its_place(io::Cursor::new(&bytes)) {
                return placed(self.link_to(original, place)?);
            }
            let copy = self.write_own(original, &bytes, place)?;
            return Ok(Placed { stamp: (&copy.metadata()?).into(), way: Way::Own(cost) });
        } else if is_executable && finds_libraries_by_its_place(File::open(original.path)?) {
            return placed(self.link_to(original, place)?);
        } else if size > OWN_BYTES && self.reflink(original, place) {
            return placed(Way::Own(0));
        } else if size > limits::COPIED_INPUT {
            return placed(self.link_to(original, place)?);
        }
        let copy = || {
            original.copy_to(place, |mut copy| io::copy(&mut File::open(original.path)?, &mut copy).map(drop))
        };
        if may_share {
            let key = Key::of(original.stamp);
            self.shared.link(key, place, || copy().map(drop))?;
            let stamp = Stamp::at(place)?;
            if original.looks_like(&stamp) {
                return Ok(Placed { stamp, way: Way::Shared(key) });
            }
            // A job that is still running has written to it.
            self.shared.withdraw(key, stamp.id);
            fs::remove_file(place)?;
        }
        copy()?;
        placed(Way::Own(0))
    }

    fn reflink(&mut self, original: Original, place: &Path) -> bool {
        let (device, _) = original.stamp.id;
        if self.no_reflinks.contains(&device) {
            return false;
        }
        let cloned = original.copy_to(place, |copy| Ok(ioctl_ficlone(copy, File::open(original.path)?)?));
        if cloned.is_err() {
            self.no_reflinks.insert(device);
            let _ = fs::remove_file(place);
        }
        cloned.is_ok()
    }

    fn link_to(&self, Original { path, stamp }: Original, place: &Path) -> Result<Way> {
        ensure!(self.shared.is_first_version(path, version(stamp))?, Damage::Original(path.to_owned()));
        symlink(path, place)?;
        Ok(Way::Uncopied(version(stamp)))
    }

    /// Looks at an input that other jobs may have too. Returns what is still in place, and any damage.
    pub fn inspect(
        &self,
        placed: Placed,
        origin: &Path,
        place: &Path,
        name: &dyn Fn() -> String,
    ) -> (Option<Placed>, Option<Damage>) {
        let now = Stamp::at(place).ok().filter(|now| now.id == placed.stamp.id);
        let untouched = Some(placed).filter(|_| now == Some(placed.stamp));
        match placed.way {
            Way::Uncopied(before)
                if !origin.metadata().is_ok_and(|meta| version((&meta).into()) == before) =>
            {
                (None, Some(Damage::Original(origin.to_owned())))
            }
            Way::Shared(key) if untouched.is_none() => {
                // The job may have removed its link, and each new link changes the ctime.
                let copy = now.map(|_| place.to_owned()).or_else(|| self.shared.find(key, placed.stamp.id));
                let is_whole = |copy: PathBuf| {
                    Stamp::at(&copy).is_ok_and(|stamp| stamp.matches_but_for_ctime(&placed.stamp))
                        && (placed.stamp.size == 0 || have_same_bytes(&copy, origin).unwrap_or(false))
                };
                if copy.is_some_and(is_whole) {
                    return (now.map(|stamp| Placed { stamp, ..placed }), None);
                }
                let was_alone = self.shared.withdraw(key, placed.stamp.id);
                (None, (!was_alone).then(|| Damage::SharedCopy(name().trim_start_matches('/').to_owned())))
            }
            _ => (untouched, None),
        }
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Damage::Original(path) => write!(
                f,
                "{} was changed during the run. It is too large to copy or is a program that must stay in place, \
                 so tests get a link to it; restore it, and have the test that writes to it make its own copy",
                path.display()
            ),
            Damage::SharedCopy(name) => write!(f, "a test has written to the shared copy of {name}"),
        }
    }
}

#[derive(Clone, Copy)]
struct Original<'a> {
    path: &'a Path,
    stamp: Stamp,
}

impl Original<'_> {
    /// The mtime that copies get: the original's seconds, with nanoseconds made from its inode number.
    /// Any write then changes it, even one in the same tick of the clock, or `cp -p` of a file that is as old.
    fn time_of_copies(&self) -> (i64, i64) {
        (self.stamp.mtime.0, (self.stamp.id.1 % 999_983 + 1) as i64 * 1000)
    }

    fn copy_to(&self, place: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<File> {
        let copy = create(place, self.stamp.mode & 0o777)?;
        fill(&copy)?;
        futimens(&copy, &times(self.time_of_copies()))?;
        Ok(copy)
    }

    /// The umask can take permissions from a copy, but not the owner's.
    fn looks_like(&self, copy: &Stamp) -> bool {
        (copy.size, copy.mode & 0o700, copy.mtime)
            == (self.stamp.size, self.stamp.mode & 0o700, self.time_of_copies())
    }
}

/// Package managers add hard links to installed programs, which changes only their ctime.
fn version(stamp: Stamp) -> Key {
    Key::of(if stamp.mode & 0o111 == 0 { stamp } else { Stamp { ctime: (0, 0), ..stamp } })
}

fn create(place: &Path, mode: u32) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(mode).open(place)
}

fn times((tv_sec, tv_nsec): (i64, i64)) -> Timestamps {
    let time = Timespec { tv_sec, tv_nsec };
    Timestamps { last_access: time, last_modification: time }
}

fn have_same_bytes(a: &Path, b: &Path) -> io::Result<bool> {
    Ok(file::first_difference(File::open(a)?, File::open(b)?)?.is_none())
}

/// Whether it is a program with `$ORIGIN` in its library path, which means the folder where it really is.
fn finds_libraries_by_its_place(file: impl Read + Seek) -> bool {
    let look = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        elf.segments().iter().find(|segment| segment.p_type == PT_INTERP)?;
        let paths = elf.dynamic().ok()??.iter().filter(|entry| [DT_RPATH, DT_RUNPATH].contains(&entry.d_tag));
        let offsets: Vec<usize> = paths.map(|entry| entry.d_val() as usize).collect();
        offsets.first()?;
        let section = elf.section_header_by_name(".dynstr").ok()?.copied();
        let texts = section.and_then(|section| elf.section_data_as_strtab(&section).ok());
        // A library path that cannot be read may hold it too.
        Some(
            offsets.iter().any(|at| {
                texts.and_then(|texts| texts.get(*at).ok()).is_none_or(|path| path.contains("ORIGIN"))
            }),
        )
    };
    look().unwrap_or(false)
}
