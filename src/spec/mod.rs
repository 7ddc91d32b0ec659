//! Plain data that a definition or a command line states.

mod check;
mod conduct;
mod expectation;
mod filter;
mod matcher;
mod promise;
mod settings;
mod size;
mod status;
pub mod words;

pub use check::{Examination, Tolerance, ToleranceEntry, TraceCheck};
pub use conduct::Conduct;
pub use expectation::{Exclusion, Expectations, Failure, KnownFailure, Stage};
pub use filter::{Filter, Signed, has_tag};
pub use matcher::{Cell, Cells, DeviceOverride, Matcher, param_text, texts};
pub use promise::{Promises, Requirement};
pub use settings::{Backend, DeclaredDriver, Drivers, Lane, Settings};
pub use size::Size;
pub use status::Status;
