//! Which part of the tests a run was given, so that the parts can be added up afterwards.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::label::Label;

/// `index` counts from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Portion {
    /// With a digest of all the tests that were dealt out.
    pub shard: Option<(Shard, String)>,
    /// The tests that the patterns name and a filter has dropped.
    pub left_out: Vec<Label>,
}

impl Shard {
    /// Keeps this shard's part of `tests`, and returns a digest of the whole. They are dealt out
    /// backend by backend, so that every shard has work for each kind of device.
    pub fn deal<'a, T>(
        self,
        tests: &mut Vec<T>,
        describe: impl Fn(&T) -> (Option<&'a str>, &'a Label),
    ) -> String {
        let mut order: Vec<usize> = (0..tests.len()).collect();
        order.sort_by_key(|at| describe(&tests[*at]));
        let (mut kept, mut digest) = (vec![false; tests.len()], blake3::Hasher::new());
        for (turn, at) in order.into_iter().enumerate() {
            kept[at] = turn % self.count + 1 == self.index;
            digest.update(describe(&tests[at]).1.as_str().as_bytes()).update(b"\n");
        }
        let mut kept = kept.into_iter();
        tests.retain(|_| kept.next() == Some(true));
        digest.finalize().to_hex()[..16].to_owned()
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Shard> {
        let shard = text.split_once('/').and_then(|(index, count)| {
            Some(Shard { index: index.parse().ok()?, count: count.parse().ok()? })
        });
        let is_valid = |shard: &Shard| (1..=shard.count).contains(&shard.index) && shard.count <= 100_000;
        shard
            .filter(is_valid)
            .with_context(|| format!("{text:?} is not I/N, with I from 1 to N, and N at most 100000"))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl TryFrom<String> for Shard {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Shard> {
        text.parse()
    }
}

impl From<Shard> for String {
    fn from(shard: Shard) -> String {
        shard.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_complete_disjoint_and_even_whatever_the_order() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let test = |at| {
                (
                    random.choice([None, Some("a"), Some("b")]).unwrap(),
                    Label::new("p", &format!("t{at}")).unwrap(),
                )
            };
            let all: Vec<_> = (0..17).map(test).collect();
            let count = random.usize(1..25);
            let (mut dealt, mut digests) = (Vec::new(), std::collections::BTreeSet::new());
            for index in 1..=count {
                let mut own: Vec<_> = all.iter().collect();
                random.shuffle(&mut own);
                digests.insert(Shard { index, count }.deal(&mut own, |(backend, label)| (*backend, label)));
                assert!(own.len().abs_diff(all.len() / count) <= 1);
                dealt.extend(own.iter().map(|(_, label)| label));
            }
            dealt.sort();
            assert!(dealt.windows(2).all(|pair| pair[0] != pair[1]));
            assert_eq!((dealt.len(), digests.len()), (all.len(), 1));
        }
    }
}
