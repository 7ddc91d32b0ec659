//! Plain data that a definition or a command line states.

mod check;
mod conduct;
mod expectation;
mod filter;
mod fleet;
mod matcher;
mod obstacle;
mod portion;
mod prebuilt;
mod promise;
mod repositories;
mod runfiles;
mod settings;
mod size;
mod status;
pub mod words;

pub use check::{Examination, Tolerance, ToleranceEntry, TraceCheck, VoidDtype};
pub use conduct::Conduct;
pub use expectation::{Exclusion, Expectations, Failure, KnownFailure, Stage};
pub use filter::{Filter, Signed, has_tag};
pub use fleet::{Fleet, RemotePool};
pub use matcher::{Cell, Cells, DeviceOverride, Matcher, param_text, texts};
pub use obstacle::Obstacle;
pub use portion::{Portion, Shard};
pub use prebuilt::{BuiltFile, Prebuilts};
pub use promise::{Extent, Promises, Requirement};
pub use repositories::Repositories;
pub use runfiles::RunfilesLibrary;
pub use settings::{Backend, DeclaredDriver, Drivers, Lane, Settings, TestRule};
pub use size::Size;
pub use status::Status;
