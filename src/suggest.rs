//! Finds the name that a misspelt one was probably meant to be.

/// The candidate closest to `name`, if it is close enough to be a slip.
pub fn nearest<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let name = name.to_lowercase();
    let allowed = (name.len() / 3).clamp(1, 4);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(name.len()) <= allowed)
        .map(|candidate| {
            let distance = strsim::osa_distance(&name, &candidate.as_ref().to_lowercase());
            (distance, candidate)
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, candidate)| candidate)
}

/// The end of an error message: `; did you mean "x"?`, or nothing.
pub fn hint<S: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = S>) -> String {
    nearest(name, candidates).map(|near| format!("; did you mean \"{}\"?", near.as_ref())).unwrap_or_default()
}

/// The error for a name that is not in a short list: the nearest entry, or else all of them.
pub fn unknown<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> anyhow::Error {
    let known: Vec<S> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let help = match hint(name, &known) {
        hint if hint.is_empty() && (1..=30).contains(&known.len()) => {
            format!("; known: {}", known.join(", "))
        }
        hint => hint,
    };
    anyhow::anyhow!("unknown {what} \"{name}\"{help}")
}
