//! Writes what a job prints to its log, up to the limit on its size.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::path::PathBuf;

use crate::device::ByteSize;

pub struct Log {
    path: PathBuf,
    /// Most passing tests print nothing, so the file is made at its first byte.
    file: Option<io::Result<File>>,
    limit: u64,
    offered: u64,
}

pub fn over_limit(limit: u64) -> String {
    format!("was stopped for printing more than {}; --max-log-size sets that limit", ByteSize(limit))
}

impl Log {
    pub fn new(path: PathBuf, limit: u64) -> Log {
        Log { path, file: None, limit, offered: 0 }
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.offered)
    }

    /// Returns the part of `bytes` that is within the limit.
    pub fn write<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let kept = &bytes[..bytes.len().min(self.room().try_into().unwrap_or(usize::MAX))];
        self.offered += bytes.len() as u64;
        let create =
            || fs::create_dir_all(self.path.with_file_name("")).and_then(|()| File::create(&self.path));
        let file = self.file.get_or_insert_with(create);
        if let Ok(open) = file
            && let Err(error) = open.write_all(kept)
        {
            *file = Err(error);
        }
        kept
    }

    pub fn is_over_limit(&self) -> bool {
        self.offered > self.limit
    }

    /// Goes on logging a fixture's server, which would stall on a full pipe and die of a closed one.
    pub fn follow(&self, mut output: PipeReader) -> io::Result<()> {
        fs::create_dir_all(self.path.with_file_name(""))?;
        let (mut file, room) = (File::options().create(true).append(true).open(&self.path)?, self.room());
        rustix::io::ioctl_fionbio(&output, false)?;
        std::thread::spawn(move || {
            let _ = io::copy(&mut output.by_ref().take(room), &mut file);
            io::copy(&mut output, &mut io::sink())
        });
        Ok(())
    }

    /// Why the log is not whole, if it is not.
    pub fn failure(&self) -> Option<String> {
        match &self.file {
            Some(Err(error)) => Some(format!("cannot write its log {}: {error}", self.path.display())),
            _ => self.is_over_limit().then(|| over_limit(self.limit)),
        }
    }

    pub fn into_path(self) -> Option<PathBuf> {
        self.file.map(|_| self.path)
    }
}
