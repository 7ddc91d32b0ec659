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
static IGNORES_HANGUP: AtomicBool = AtomicBool::new(false);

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
        let hangup = (!IGNORES_HANGUP.load(Ordering::SeqCst)).then_some(SIGHUP);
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

/// Undoes what the caller has blocked or ignored, which tests would otherwise inherit. It must be
/// called before any thread starts.
pub fn reset_inherited_signals() {
    extern "C" fn do_nothing(_: i32) {}
    // SAFETY: all zeros is a valid `sigaction` and `sigset_t`, and the handler does nothing.
    unsafe {
        // Rust itself ignores SIGPIPE, and restores it for children. The other two guard the terminal.
        let others = [libc::SIGPIPE, libc::SIGTTIN, libc::SIGTTOU];
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| !others.contains(signal)) {
            let mut action: libc::sigaction = std::mem::zeroed();
            if libc::sigaction(signal, std::ptr::null(), &mut action) != 0
                || action.sa_sigaction != libc::SIG_IGN
            {
                continue;
            }
            IGNORES_HANGUP.fetch_or(signal == SIGHUP, Ordering::SeqCst);
            // This process goes on ignoring it. Unlike SIG_IGN, a handler is not passed on by `exec`.
            let is_default = signal == SIGCHLD || signal_hook::consts::FORBIDDEN.contains(&signal);
            action.sa_sigaction = if is_default { libc::SIG_DFL } else { do_nothing as *const () as usize };
            action.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
