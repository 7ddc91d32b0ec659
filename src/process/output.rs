//! Writes to standard output without letting a reader that has stalled hold up an interrupt.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Signals;

/// How long the reader has to make room, once the run is to stop.
const PATIENCE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// `stop` becomes readable when the run is to stop, as it is after an interrupt. What cannot be written is dropped.
pub fn print(mut bytes: &[u8], stop: Option<BorrowedFd>) {
    static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);
    let (stdout, mut is_stopping) = (io::stdout(), false);
    while !bytes.is_empty() && !HAS_GIVEN_UP.load(Ordering::Relaxed) {
        is_stopping |= Signals::interrupt_has_come();
        let stops =
            stop.into_iter().chain(Signals::held_interrupts().map(AsFd::as_fd)).filter(|_| !is_stopping);
        let mut fds = vec![PollFd::new(&stdout, PollFlags::OUT)];
        fds.extend(stops.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        match poll(&mut fds, is_stopping.then_some(&PATIENCE)) {
            Ok(0) => HAS_GIVEN_UP.store(true, Ordering::Relaxed),
            Err(_) => {}
            Ok(_) if fds[0].revents().is_empty() => is_stopping = true,
            // A pipe with any room takes this much without blocking.
            Ok(_) => match rustix::io::write(&stdout, &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(_) => return,
            },
        }
    }
}
