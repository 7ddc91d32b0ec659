//! Sorts pytest's arguments into those that make it run less or move its report, and the rest.

/// What an option does to a run.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    /// Some cases, or all, do not run.
    Selects,
    /// It stops at a failure, or moves the report.
    Weakens,
    None,
}

/// With a value. The last seven are those of common plugins.
const SELECTING_WITH_VALUE: [&str; 18] = [
    "-c",
    "-k",
    "-m",
    "--confcutdir",
    "--config-file",
    "--deselect",
    "--ignore",
    "--ignore-glob",
    "--last-failed-no-failures",
    "--lfnf",
    "--rootdir",
    "--test-group",
    "--test-group-count",
    "--group",
    "--num-shards",
    "--shard-id",
    "--splits",
    "--select-from-file",
];

const SELECTING: [&str; 27] = [
    "-V",
    "-h",
    "--cache-show",
    "--co",
    "--collect-only",
    "--collectonly",
    "--disable-plugin-autoload",
    "--fixtures",
    "--fixtures-per-test",
    "--funcargs",
    "--help",
    "--last-failed",
    "--lf",
    "--markers",
    "--noconftest",
    "--picked",
    "--setup-only",
    "--setup-plan",
    "--setuponly",
    "--setupplan",
    "--stepwise",
    "--stepwise-reset",
    "--stepwise-skip",
    "--sw",
    "--sw-reset",
    "--sw-skip",
    "--version",
];

const WEAKENING_WITH_VALUE: [&str; 3] = ["--junit-xml", "--junitxml", "--maxfail"];
const WEAKENING: [&str; 2] = ["-x", "--exitfirst"];

/// The other options that are known to take a value, and the letters that are known to take none.
const WITH_VALUE: [&str; 6] = ["-W", "-n", "-o", "-p", "-r", "--override-ini"];
const LETTERS_WITHOUT_VALUE: &str = "Vhlqsvx";

/// The settings by which pytest finds cases.
const SELECTING_SETTINGS: [&str; 6] =
    ["addopts", "norecursedirs", "python_classes", "python_files", "python_functions", "testpaths"];

/// The plugins that collect, run or report cases.
const NEEDED_PLUGINS: [&str; 8] =
    ["doctest", "junitxml", "main", "python", "rulegen_pytest", "runner", "subtests", "unittest"];

#[derive(Default)]
pub struct Split {
    pub kept: Vec<String>,
    /// The names of the options that were taken out.
    pub dropped: Vec<String>,
    /// Whether any of those selects cases.
    pub selects: bool,
}

fn takes_value(option: &str) -> bool {
    [&SELECTING_WITH_VALUE[..], &WEAKENING_WITH_VALUE, &WITH_VALUE].iter().any(|all| all.contains(&option))
}

fn effect(option: &str, value: &str) -> Effect {
    let selects = match option {
        "-o" | "--override-ini" => SELECTING_SETTINGS.contains(&value.split('=').next().unwrap_or_default()),
        "-p" => value.strip_prefix("no:").is_some_and(|plugin| NEEDED_PLUGINS.contains(&plugin)),
        _ => SELECTING.contains(&option) || SELECTING_WITH_VALUE.contains(&option),
    };
    if selects || option.starts_with("--testmon") {
        Effect::Selects
    } else if WEAKENING.contains(&option) || WEAKENING_WITH_VALUE.contains(&option) {
        Effect::Weakens
    } else {
        Effect::None
    }
}

impl Split {
    /// Returns whether the option stays.
    fn keeps(&mut self, option: &str, effect: Effect) -> bool {
        self.selects |= effect == Effect::Selects;
        self.dropped.extend((effect != Effect::None).then(|| option.to_owned()));
        effect == Effect::None
    }
}

pub fn split(words: &[String]) -> Split {
    let (mut split, mut words) = (Split::default(), words.iter().map(String::as_str).peekable());
    while let Some(word) = words.next() {
        if !word.starts_with('-') {
            split.keeps(word, Effect::Selects);
            continue;
        }
        // In "-vxkgood", -v and -x come before the option -k, which has its value attached.
        let (mut start, mut option, mut attached) = (String::new(), word.to_owned(), None);
        if let Some((name, value)) = word.split_once('=').filter(|_| word.starts_with("--")) {
            (option, attached) = (name.to_owned(), Some(value));
        } else if !word.starts_with("--") {
            let rest = word[1..].trim_start_matches(|letter| LETTERS_WITHOUT_VALUE.contains(letter));
            let flags = word[1..word.len() - rest.len()].chars().map(|letter| (letter, format!("-{letter}")));
            start.extend(
                flags.filter(|(_, flag)| split.keeps(flag, effect(flag, ""))).map(|(letter, _)| letter),
            );
            let (letter, value) = rest.split_at(rest.ceil_char_boundary(1));
            option = format!("-{letter}");
            attached = Some(value.trim_start_matches('=')).filter(|_| !value.is_empty());
        }
        // A plugin's option may take a value, so a plain word after one that is not known belongs to it.
        let may_take_value = option != "-" && (takes_value(&option) || effect(&option, "") == Effect::None);
        let next =
            words.next_if(|next| attached.is_none() && may_take_value && !next.starts_with(['-', '@']));
        let value = attached.or(next).unwrap_or_default();
        if word.starts_with("--") {
            if split.keeps(&option, effect(&option, value)) {
                split.kept.extend([word].into_iter().chain(next).map(str::to_owned));
            }
        } else if option != "-" && split.keeps(&option, effect(&option, value)) {
            split.kept.push(format!("-{start}{}{}", &option[1..], attached.unwrap_or_default()));
            split.kept.extend(next.map(str::to_owned));
        } else if !start.is_empty() {
            split.kept.push(format!("-{start}"));
        }
    }
    split
}
