//! Splits and quotes arguments by Bazel's rules, which are nearly the shell's.

use std::borrow::Cow;

use anyhow::{Result, bail};

/// Appends the words of `text` to `words`. Unlike a shell, this keeps `#`, `*` and line breaks.
pub fn split(text: &str, words: &mut Vec<String>) -> Result<()> {
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, ' ' | '\t') => words.extend(word.take()),
            (None | Some('"'), '\\') => {
                let Some(next) = chars.next() else { bail!("{text:?} ends in a lone backslash") };
                let word = word.get_or_insert_default();
                if quote.is_some() && next != '\\' && next != '"' {
                    word.push('\\');
                }
                word.push(next);
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    if let Some(open) = quote {
        bail!("{text:?} has a {open} that is never closed; for a literal one write \\\\{open}");
    }
    words.extend(word);
    Ok(())
}

/// What needs no quotes, beside letters and digits.
pub const PLAIN: &str = "@%-_+:,./=";

/// Text that both [`split`] and a shell read as the one word `word`.
pub fn quote(word: &str) -> Cow<'_, str> {
    let plain = |c: char| c.is_ascii_alphanumeric() || PLAIN.contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', "'\\''")).into()
}

pub fn join<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let quoted: Vec<String> = words.into_iter().map(|w| quote(w.as_ref()).into_owned()).collect();
    quoted.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        let mut words = Vec::new();
        split(text, &mut words).unwrap();
        words
    }

    #[test]
    fn splitting_follows_bazel() {
        assert_eq!(words("a b\tc"), ["a", "b", "c"]);
        assert_eq!(words(""), [""; 0]);
        assert_eq!(words("''"), [""]);
        assert_eq!(words(r#""a\b\"c" d\ e #*"#), ["a\\b\"c", "d e", "#*"]);
        assert!(split("it's", &mut Vec::new()).is_err());
    }

    #[test]
    fn any_words_survive_joining_and_splitting() {
        let mut random = fastrand::Rng::with_seed(2);
        let alphabet: Vec<char> = "a '\"\\\t\n$#é".chars().collect();
        for _ in 0..5000 {
            let original: Vec<String> = (0..random.usize(..4))
                .map(|_| (0..random.usize(..6)).map(|_| *random.choice(&alphabet).unwrap()).collect())
                .collect();
            assert_eq!(words(&join(&original)), original);
        }
    }

    #[test]
    fn any_text_is_split_as_a_shell_would_or_refused_as_it_would_be() {
        let mut random = fastrand::Rng::with_seed(7);
        let alphabet: Vec<char> = "ab  \t''\"\"\\é".chars().collect();
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..9)).map(|_| *random.choice(&alphabet).unwrap()).collect();
            let mut words = Vec::new();
            assert_eq!(split(&text, &mut words).ok().map(|()| words), shlex::split(&text), "{text:?}");
        }
    }
}
