//! Keeps passes and outputs under a key of all that could change them.

mod digests;
mod environment;
mod keys;
mod store;

pub use keys::{Key, Keys};
pub use store::Store;
