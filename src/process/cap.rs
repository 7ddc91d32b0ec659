//! Caps the memory, the stack and the time of work that a user's file drives.
//!
//! One step of Starlark can ask for gigabytes, and no library survives being refused them. So the
//! thread that goes too far is frozen where it stands, and the supervising thread ends the command.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use mimalloc::MiMalloc;
use rustix::time::{ClockId, clock_gettime};

use super::Signals;
use crate::limits;

const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub struct Caps {
    pub memory: u64,
    pub seconds: Option<u64>,
}

impl Caps {
    pub const EVALUATION: Caps =
        Caps { memory: limits::EVALUATION_MEMORY, seconds: Some(limits::EVALUATION_SECONDS) };
}

/// Why supervised work has not come to its end.
pub enum Halt {
    Interrupted,
    Excess(String),
    NoThread(std::io::Error),
}

struct Watch {
    id: u64,
    subject: String,
    caps: Caps,
    spent: Duration,
}

#[derive(Clone, Copy)]
enum Excess {
    Memory,
    /// The machine refused before the cap was reached.
    NoMemory,
    Stack,
    /// A library has given up, as Starlark does on a value of 4 GiB.
    Panic,
}

static WATCHES: Mutex<Vec<Watch>> = Mutex::new(Vec::new());
/// For each kind of excess, the watch whose thread is frozen for it.
static FROZEN: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
static PANIC: OnceLock<String> = OnceLock::new();
static USUAL_FAULT_HANDLER: OnceLock<libc::sigaction> = OnceLock::new();

const UNCAPPED: i64 = i64::MAX / 2;

thread_local! {
    /// The id of this thread's watch, or 0, and where its stack stood then.
    static WATCHED: Cell<(u64, usize)> = const { Cell::new((0, 0)) };
    static BYTES_LEFT: Cell<i64> = const { Cell::new(UNCAPPED) };
}

/// Does `work` under `caps`, within [`supervise`]. `subject` starts the message if it breaks them.
pub fn capped<T>(subject: String, caps: Caps, work: impl FnOnce() -> T) -> T {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    if USUAL_FAULT_HANDLER.get().is_none() {
        return work();
    }
    // Nothing may freeze while it has the list.
    let (id, outer) = (NEXT.fetch_add(1, Ordering::Relaxed), (WATCHED.take(), BYTES_LEFT.replace(UNCAPPED)));
    watches().push(Watch { id, subject, caps, spent: Duration::ZERO });
    WATCHED.set((id, &raw const id as usize));
    BYTES_LEFT.set(caps.memory as i64);
    let outcome = work();
    WATCHED.take();
    watches().retain(|watch| watch.id != id);
    WATCHED.set(outer.0);
    BYTES_LEFT.set(outer.1);
    outcome
}

/// Does `work` on a thread of its own. After a halt that thread is still there, so the process must end.
pub fn supervise<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Halt> {
    catch_overflows();
    catch_panics();
    Signals::hold_interrupts().map_err(Halt::NoThread)?;
    let (done, outcome) = mpsc::channel();
    let thread = std::thread::Builder::new().stack_size(limits::STACK);
    let thread = thread.spawn(move || drop(done.send(work()))).map_err(Halt::NoThread)?;
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let mut before = cpu_time();
    loop {
        match outcome.recv_timeout(TICK) {
            Ok(outcome) => return Ok(outcome),
            Err(mpsc::RecvTimeoutError::Timeout) => {}
            Err(_) => std::panic::resume_unwind(thread.join().expect_err("it has sent nothing")),
        }
        if Signals::interrupt_is_unheeded() {
            return Err(Halt::Interrupted);
        }
        // Waiting for a slow disk or a busy machine is not the file's fault.
        let worked = cpu_time().saturating_sub(before);
        before += worked;
        if let Some(message) = excess(worked.min(TICK)) {
            return Err(Halt::Excess(message));
        }
    }
}

fn watches() -> MutexGuard<'static, Vec<Watch>> {
    WATCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn excess(worked: Duration) -> Option<String> {
    let mut watches = watches();
    // The innermost first.
    for Watch { id, subject, caps, spent } in watches.iter_mut().rev() {
        *spent += worked;
        let is = |excess: Excess| FROZEN[excess as usize].load(Ordering::Relaxed) == *id;
        let cause = match caps.seconds.filter(|seconds| spent.as_secs() >= *seconds) {
            _ if is(Excess::Memory) => {
                format!("takes more memory than the limit of {}", limits::shown(caps.memory))
            }
            _ if is(Excess::NoMemory) => "takes more memory than this process may have".to_owned(),
            _ if is(Excess::Stack) => "meets something that is nested too deeply".to_owned(),
            _ if is(Excess::Panic) => format!("goes beyond what rulegen can handle: {}", PANIC.get()?),
            Some(seconds) => format!("takes longer than the limit of {seconds} s"),
            None => continue,
        };
        return Some(format!("{subject} {cause}"));
    }
    let Watch { subject, .. } = watches.first().filter(|_| resident() > Some(limits::TOTAL_MEMORY))?;
    Some(format!(
        "{subject} takes all files together past the limit of {}",
        limits::shown(limits::TOTAL_MEMORY)
    ))
}

fn resident() -> Option<u64> {
    let pages: u64 = std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// Returns only on a thread that is not watched.
#[cold]
fn freeze(excess: Excess) {
    let (id, _) = WATCHED.get();
    if id != 0 {
        FROZEN[excess as usize].store(id, Ordering::Relaxed);
        loop {
            rustix::event::pause();
        }
    }
}

fn catch_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if WATCHED.get().0 != 0 {
            PANIC.get_or_init(|| panic.payload_as_str().unwrap_or_default().to_owned());
            freeze(Excess::Panic);
        }
        usual(panic);
    }));
}

fn catch_overflows() {
    extern "C" fn on_fault(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: with SA_SIGINFO, the kernel passes a valid `info`.
        let (address, (_, stack)) = (unsafe { (*info).si_addr() } as usize, WATCHED.get());
        if stack.wrapping_sub(address) <= limits::STACK + (1 << 20) {
            freeze(Excess::Stack);
        }
        // SAFETY: puts back the handler from before, which the same fault then reaches.
        USUAL_FAULT_HANDLER
            .get()
            .map(|usual| unsafe { libc::sigaction(signal, usual, std::ptr::null_mut()) });
    }
    // SAFETY: all zeros is a valid `sigaction`. The handler neither allocates nor locks, and it runs
    // on the spare stack that the standard library gives each thread.
    USUAL_FAULT_HANDLER.get_or_init(|| unsafe {
        let [mut action, mut usual]: [libc::sigaction; 2] = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (on_fault as *const () as usize, libc::SA_SIGINFO | libc::SA_ONSTACK);
        libc::sigaction(libc::SIGSEGV, &action, &mut usual);
        usual
    });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[inline(always)]
fn charged(bytes: i64, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
    BYTES_LEFT.set(BYTES_LEFT.get().wrapping_sub(bytes));
    if BYTES_LEFT.get() < 0 {
        freeze(Excess::Memory);
    }
    let memory = allocate();
    if memory.is_null() {
        freeze(Excess::NoMemory);
    }
    memory
}

// SAFETY: each call goes on to mimalloc unchanged. The counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        charged(layout.size() as i64, || unsafe { MiMalloc.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        charged(layout.size() as i64, || unsafe { MiMalloc.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        charged(size as i64 - layout.size() as i64, || unsafe { MiMalloc.realloc(memory, layout, size) })
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        BYTES_LEFT.set(BYTES_LEFT.get().wrapping_add(layout.size() as i64));
        unsafe { MiMalloc.dealloc(memory, layout) }
    }
}
