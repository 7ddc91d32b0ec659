//! Devices, what tests need of them, and the environment that pins a test to its own. No I/O.

mod arch;
mod driver;
mod facts;
mod inventory;
mod machine;
mod masks;
mod needs;
mod pin;
mod size;
mod tags;

pub use driver::{CPU_DRIVERS, Driver};
pub use facts::{FEATURE_ALIASES, Fact, Facts};
pub use inventory::{Device, Inventory};
pub use machine::{Decision, Finding, Machine};
pub use masks::Masks;
pub use needs::Needs;
pub use pin::{CALLER_MASKS, Pinning};
pub use size::ByteSize;
