//! Turns signals into something that `poll` can wait for.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

static INTERRUPTS: OnceLock<Signals> = OnceLock::new();

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
static IS_HEEDED: AtomicBool = AtomicBool::new(false);

pub struct Signals(UnixStream);

impl Signals {
    /// From the first call on, an interrupt no longer ends the process, and waits here to be taken.
    pub fn interrupts() -> io::Result<&'static Signals> {
        IS_HEEDED.store(true, Ordering::SeqCst);
        Signals::hold_interrupts()
    }

    /// The same, for a caller that ends the process itself unless [`Signals::interrupts`] has been called.
    pub(super) fn hold_interrupts() -> io::Result<&'static Signals> {
        if let Some(installed) = INTERRUPTS.get() {
            return Ok(installed);
        }
        // Under nohup, a hang-up must stay ignored.
        let hangup = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let all = || [SIGINT, SIGTERM].into_iter().chain(hangup);
        all().try_for_each(|signal| signal_hook::flag::register(signal, HAS_COME.clone()).map(drop))?;
        let signals = Signals::catch(all())?;
        Ok(INTERRUPTS.get_or_init(|| signals))
    }

    pub(super) fn held_interrupts() -> Option<&'static Signals> {
        INTERRUPTS.get()
    }

    /// Whether one has come since [`Signals::interrupts`] asked for them, be it taken or not.
    pub fn interrupt_has_come() -> bool {
        IS_HEEDED.load(Ordering::SeqCst) && HAS_COME.load(Ordering::SeqCst)
    }

    pub(super) fn interrupt_is_unheeded() -> bool {
        !IS_HEEDED.load(Ordering::SeqCst) && HAS_COME.load(Ordering::SeqCst)
    }

    pub fn child_exits() -> io::Result<Signals> {
        Signals::catch([SIGCHLD])
    }

    fn catch(signals: impl IntoIterator<Item = i32>) -> io::Result<Signals> {
        let (read, write) = UnixStream::pair()?;
        read.set_nonblocking(true)?;
        for signal in signals {
            signal_hook::low_level::pipe::register(signal, write.try_clone()?)?;
        }
        Ok(Signals(read))
    }

    /// How many have arrived since the last call.
    pub fn take(&self) -> usize {
        (&self.0).read(&mut [0; 256]).unwrap_or(0)
    }
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
