//! The variables and arguments that make a test framework run or check less, or move its report.
//!
//! A test does not inherit such variables. If it is given one on purpose, it counts as filtered.

mod pytest;

use std::collections::BTreeMap;
use std::process::Command;

/// These choose among a test's cases, or keep all of them from running.
const SELECTING: [&str; 23] = [
    "BENCHMARK_FILTER",
    "BOOST_TEST_LIST_CONTENT",
    "BOOST_TEST_LIST_LABELS",
    "BOOST_TEST_RUN_FILTERS",
    "CK_EXCLUDE_TAGS",
    "CK_INCLUDE_TAGS",
    "CK_RUN_CASE",
    "CK_RUN_SUITE",
    "CMOCKA_SKIP_FILTER",
    "CMOCKA_TEST_FILTER",
    "GTEST_FILTER",
    "GTEST_FLAGFILE",
    "GTEST_SHARD_INDEX",
    "GTEST_TOTAL_SHARDS",
    "LIT_FILTER",
    "LIT_FILTER_OUT",
    "LIT_NUM_SHARDS",
    "LIT_RUN_SHARD",
    "LIT_UNSUPPORTED",
    "RULEGEN_PYTEST_LIST",
    "TESTBRIDGE_TEST_ONLY",
    "TEST_SHARD_INDEX",
    "TEST_TOTAL_SHARDS",
];

/// These stop at the first failure, turn a check off, or move a report or a folder.
const WEAKENING: [&str; 19] = [
    "BOOST_TEST_RESULT_CODE",
    "FILECHECK_OPTS",
    "GTEST_BREAK_ON_FAILURE",
    "GTEST_CATCH_EXCEPTIONS",
    "GTEST_FAIL_FAST",
    "GTEST_OUTPUT",
    "GTEST_SHARD_STATUS_FILE",
    "GTEST_STREAM_RESULT_TO",
    "GTEST_THROW_ON_FAILURE",
    "LIT_XFAIL",
    "PYTEST_DEBUG_TEMPROOT",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD",
    "PYTEST_PLUGINS",
    "PYTHONINSPECT",
    "PYTHONOPTIMIZE",
    "PY_IGNORE_IMPORTMISMATCH",
    "TESTBRIDGE_TEST_RUNNER_FAIL_FAST",
    "TEST_SHARD_STATUS_FILE",
    "_ARGCOMPLETE",
];

/// The options that select cases in gtest, Catch2, doctest, lit and Rust's harness. One also stands
/// for those that continue it after a dash.
const SELECTING_OPTIONS: [&str; 22] = [
    "--filter",
    "--gtest_filter",
    "--gtest_flagfile",
    "--gtest_list_tests",
    "--ignored",
    "--input-file",
    "--list",
    "--max-tests",
    "--max-time",
    "--num-shards",
    "--run_test",
    "--section",
    "--shard-count",
    "--show-suites",
    "--show-tests",
    "--skip",
    "--subcase",
    "--test-case",
    "--test-suite",
    "--xfail",
    "-tc",
    "-ts",
];

/// What a test gets in the place of an inherited variable.
#[derive(Debug, PartialEq)]
pub struct Cleaned {
    /// What is left of the value, if anything.
    pub value: Option<String>,
    /// Names what was dropped.
    pub dropped: String,
}

/// Of these, [`clean`] drops only what makes a test run or check less.
pub const PARTLY_DROPPED: [&str; 3] = ["GTEST_REPEAT", "PYTEST_ADDOPTS", "PYTHONWARNINGS"];

/// The variables that are dropped whatever their value.
pub fn always_dropped() -> impl Iterator<Item = &'static str> {
    SELECTING.into_iter().chain(WEAKENING).chain(["LIT_OPTS"])
}

/// `None` if a test can inherit the variable as it is.
pub fn clean(name: &str, value: &str) -> Option<Cleaned> {
    let whole = || Cleaned { value: None, dropped: name.to_owned() };
    let part = |kept: String, dropped: Vec<String>| {
        let value = Some(kept).filter(|kept| !kept.is_empty());
        (!dropped.is_empty()).then(|| Cleaned { value, dropped: format!("{} in {name}", dropped.join(" ")) })
    };
    match name {
        "PYTEST_ADDOPTS" => {
            // pytest refuses a value that cannot be split.
            let split = pytest::split(&shlex::split(value)?);
            part(shlex::try_join(split.kept.iter().map(String::as_str)).ok()?, split.dropped)
        }
        "PYTHONWARNINGS" => {
            // An action can be shortened to its first letter.
            let (ignoring, kept): (Vec<&str>, Vec<&str>) =
                value.split(',').partition(|entry| entry.trim_start().starts_with('i'));
            part(kept.join(","), ignoring.first().map(|_| "ignore".to_owned()).into_iter().collect())
        }
        "GTEST_REPEAT" => value.parse::<u32>().ok().is_none_or(|count| count == 0).then(whole),
        "SHELLOPTS" => value.split(':').any(|option| ["noexec", "onecmd"].contains(&option)).then(whole),
        _ => always_dropped().any(|dropped| dropped == name).then(whole),
    }
}

/// The variables of this process that tests do not inherit as they are.
pub fn cleaned_environment() -> BTreeMap<String, Cleaned> {
    let cleaned = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        clean(&name, &value.to_string_lossy()).map(|cleaned| (name, cleaned))
    });
    cleaned.collect()
}

pub fn apply(cleaned: &BTreeMap<String, Cleaned>, command: &mut Command) {
    for (name, Cleaned { value, .. }) in cleaned {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}

/// Whether a test that gets this variable may run only some of its cases.
pub fn variable_selects_cases(name: &str, value: &str) -> bool {
    match name {
        "PYTEST_ADDOPTS" | "LIT_OPTS" => {
            arguments_select_cases(shlex::split(value).unwrap_or_default().iter().map(String::as_str))
        }
        "GTEST_REPEAT" => value == "0",
        _ => SELECTING.contains(&name) && !value.is_empty(),
    }
}

/// Whether shell text in front of a test's command, such as `env GTEST_FILTER=A.*`, sets such a variable.
pub fn prefix_selects_cases(prefix: &str) -> bool {
    let words = shlex::split(prefix).unwrap_or_default();
    words
        .iter()
        .filter_map(|word| word.split_once('='))
        .any(|(name, value)| variable_selects_cases(name, value))
}

/// Whether a test that gets these arguments may run only some of its cases.
pub fn arguments_select_cases<'a>(arguments: impl IntoIterator<Item = &'a str>) -> bool {
    let words: Vec<String> = arguments.into_iter().map(str::to_owned).collect();
    let selects = |word: &String| {
        let rest = SELECTING_OPTIONS.iter().filter_map(|option| word.strip_prefix(option));
        rest.into_iter().any(|rest| rest.is_empty() || rest.starts_with(['=', '-']))
    };
    words.iter().any(selects) || pytest::split(&words).selects
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_options_that_run_less_leave_pytest_addopts() {
        for (given, left) in [
            ("-k good -v", Some("-v")),
            ("-kgood", None),
            ("-xvs --tb short", Some("-vs --tb short")),
            ("-vk 'a and b' -ra", Some("-v -ra")),
            ("-rx -m=slow", Some("-rx")),
            ("--deselect a.py::b --maxfail=2 -n 2", Some("-n 2")),
            ("--co --junit-xml x.xml -W ignore::UserWarning", Some("-W ignore::UserWarning")),
            ("-o python_functions=test_good -o log_cli=1", Some("-o 'log_cli=1'")),
            ("-p no:junitxml -p no:randomly @more", Some("-p no:randomly")),
            ("--color=yes a.py::test_good", Some("'--color=yes'")),
        ] {
            assert_eq!(clean("PYTEST_ADDOPTS", given).unwrap().value.as_deref(), left, "{given}");
        }
        assert_eq!(clean("PYTEST_ADDOPTS", "-v -rxX --cov mylib -p xdist -Werror --durations 5"), None);
    }

    #[test]
    fn what_is_left_of_any_pytest_addopts_needs_no_more_cleaning() {
        let words = [
            "-k",
            "-x",
            "-v",
            "-vxk",
            "a",
            "-o",
            "-p",
            "no:python",
            "--lf",
            "--tb",
            "-r",
            "addopts=",
            "--ignore",
        ];
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..5000 {
            let given: Vec<&str> = (0..random.usize(..6)).map(|_| random.choice(words).unwrap()).collect();
            let left = clean("PYTEST_ADDOPTS", &given.join(" ")).and_then(|cleaned| cleaned.value);
            assert_eq!(left.and_then(|left| clean("PYTEST_ADDOPTS", &left)), None, "{given:?}");
        }
    }

    #[test]
    fn arguments_that_name_cases_are_a_filter_and_settings_are_not() {
        for (arguments, selects) in [
            ("-k good", true),
            ("--gtest_filter=A.*", true),
            ("-v Conv.test_small", true),
            ("[fast]", true),
            ("--filter-out slow", true),
            ("-x -v --seed 3", false),
            ("--gtest_repeat=2 --skipper=1", false),
        ] {
            assert_eq!(arguments_select_cases(arguments.split(' ')), selects, "{arguments}");
        }
    }
}
