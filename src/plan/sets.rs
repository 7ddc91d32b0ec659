//! File sets hold each other, so that plans and runs grow with the graph and not with what each test reaches.

use rustc_hash::FxHashSet;

use super::{Input, Plan, SetId};

impl Input {
    pub fn set(&self) -> Option<SetId> {
        if let Input::Set(id) = self { Some(*id) } else { None }
    }
}

impl Plan {
    /// `roots` and the sets in them, however deep, each after those in it. A set that `is_known` is
    /// left out, and so is what only such sets hold.
    pub fn sets_from(&self, roots: &[SetId], is_known: impl Fn(SetId) -> bool) -> Vec<SetId> {
        let mut found = Vec::new();
        let Ok(()) = visit_sets(roots, |id| {
            let is_new = !is_known(id);
            found.extend(is_new.then_some(id));
            Ok::<_, std::convert::Infallible>(if is_new { &self.file_sets[id][..] } else { &[] })
        });
        found.sort_unstable();
        found
    }
}

/// Calls `visit` once for each of `roots`, and for each set among the inputs that it returns.
pub fn visit_sets<I: AsRef<[Input]>, E>(
    roots: &[SetId],
    mut visit: impl FnMut(SetId) -> Result<I, E>,
) -> Result<(), E> {
    let (mut open, mut seen) = (roots.to_vec(), FxHashSet::default());
    while let Some(id) = open.pop() {
        if seen.insert(id) {
            open.extend(visit(id)?.as_ref().iter().filter_map(Input::set));
        }
    }
    Ok(())
}
