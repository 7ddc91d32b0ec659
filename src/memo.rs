//! Work that many threads may ask for, and that is done once.

use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

type Cell<V> = Arc<OnceLock<Result<V, String>>>;

pub struct Memo<K, V>(Mutex<FxHashMap<K, Cell<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Memo(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// Only those who ask for the same key wait for `make`.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let cell = self.0.lock().expect("it is held for one lookup").entry(key).or_default().clone();
        cell.get_or_init(|| make().map_err(|error| format!("{error:#}")))
            .clone()
            .map_err(|error| anyhow!(error))
    }
}
