//! Seeded random workspaces, on which rulegen and real Bazel must agree.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::workspace::{Bazel, Workspace, assert_same};

const PACKAGES: [&str; 5] = ["", "/a", "/a/b", "/a/d/e", "/c"];
const FILES: [&str; 9] =
    ["x.txt", "y.txt", ".h.txt", "x.dat", "d/x.txt", "d/.h", "d/e/x.txt", "b/y.txt", "f/g/y.dat"];
const GLOBS: [&str; 11] =
    ["*", "*.txt", "**", "**/*.txt", "**/x.*", "d/*", "d/**", "*/y.*", ".*", "x*t", "**/g/**"];
const TAGS: [&str; 6] = ["red", "green", "blue", "manual", "small", "large"];
const SIZES: [&str; 3] = ["small", "medium", "large"];
const ARGS: [&str; 12] = [
    "plain",
    "two words",
    "'one word'",
    "",
    "''",
    "a\\ b",
    "\"q\\\"q\"",
    "$$HOME",
    "*",
    "--k=v w",
    "$(rootpath t.sh)",
    "#x",
];
const CONDITIONS: [&str; 5] =
    ["//:fast", "//:fast_and_big", "//:off", "//:optimised", "//conditions:default"];

const ROOT: &str = r#"
config_setting(name = "fast", define_values = {"speed": "fast"})
config_setting(name = "fast_and_big", values = {"define": "speed=fast"}, define_values = {"size": "big"})
config_setting(name = "off", define_values = {"speed": "off"})
config_setting(name = "optimised", values = {"compilation_mode": "opt"})
"#;

fn some<'a>(random: &mut Rng, of: &[&'a str], most: usize) -> Vec<&'a str> {
    let mut all = of.to_vec();
    random.shuffle(&mut all);
    all.truncate(random.usize(..=most));
    all
}

fn signed(random: &mut Rng, of: &[&str], most: usize) -> Vec<String> {
    some(random, of, most)
        .iter()
        .map(|tag| format!("{}{tag}", if random.u8(..3) == 0 { "-" } else { "" }))
        .collect()
}

/// Writes five packages below `tree`, and returns the labels of their tests and suites.
fn grow(ws: &Workspace, tree: &str, random: &mut Rng) -> Vec<String> {
    let mut labels: Vec<String> = Vec::new();
    for package in PACKAGES.map(|below| format!("{tree}{below}")) {
        ws.script(
            &format!("{package}/t.sh"),
            r#"echo "args: $(printf '<%s>' "$@") $V $(find -L . -type f | sort | xargs)""#,
        );
        for file in some(random, &FILES, 7) {
            ws.file(&format!("{package}/{file}"), "");
        }
        let mut build = "package(default_visibility = ['//visibility:public'])\n".to_owned();
        for at in 0..random.usize(1..5) {
            let mut branches = some(random, &CONDITIONS[..4], 4);
            branches.push(CONDITIONS[4]);
            let select = |value: &mut dyn FnMut(&str) -> String| {
                format!(
                    "select({{{}}})",
                    branches
                        .iter()
                        .map(|when| format!("{when:?}: {}", value(when)))
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            };
            let (more, env) = (
                select(&mut |_| format!("{:?}", some(random, &ARGS, 2))),
                select(&mut |when| format!("{{'V': {when:?}}}")),
            );
            let glob = format!(
                "glob({:?}, exclude = {:?} + ['t.sh'], allow_empty = True)",
                some(random, &GLOBS, 2),
                some(random, &GLOBS[1..], 1)
            );
            let (tags, size, args) =
                (some(random, &TAGS, 2), random.choice(SIZES).unwrap(), some(random, &ARGS, 3));
            build += &format!(
                "sh_test(name = 't{at}', srcs = ['t.sh'], size = {size:?}, tags = {tags:?} + ['has ' + f for f in {glob}], \
                 data = {glob}, args = {args:?} + {more}, env = {env})\n"
            );
            labels.push(format!("//{package}:t{at}"));
        }
        for at in 0..random.usize(..4) {
            let known: Vec<&str> = labels.iter().map(String::as_str).collect();
            let (tests, tags) = (some(random, &known, 4), signed(random, &TAGS, 2));
            build += &format!("test_suite(name = 's{at}', tests = {tests:?}, tags = {tags:?})\n");
            labels.push(format!("//{package}:s{at}"));
        }
        ws.file(&format!("{package}/BUILD"), build);
    }
    labels
}

fn pattern(random: &mut Rng, tree: &str, labels: &[String]) -> String {
    let package = random.choice(PACKAGES).unwrap();
    match random.u8(..4) {
        0 => format!("//{tree}{package}/..."),
        1 => format!("//{tree}{package}:all"),
        _ => random.choice(labels).unwrap().clone(),
    }
}

/// The line that each test has printed.
fn printed(ws: &Workspace, logs: impl Iterator<Item = (String, String)>) -> BTreeMap<String, String> {
    let line = |path: &str| ws.read(path).lines().find(|line| line.starts_with("args:")).unwrap().to_owned();
    // Bazel also links a test's program under the test's name.
    let own = regex::Regex::new(r" \./[\w/]+/t\d\b").unwrap();
    logs.map(|(label, path)| (label, own.replace_all(&line(&path), "").into_owned())).collect()
}

#[test]
#[ignore = "needs Bazel"]
fn random_workspaces_give_the_tests_tags_and_arguments_that_bazel_gives() {
    let ws = Workspace::empty("differential");
    ws.file("WORKSPACE", "workspace(name = 'w')").file("BUILD", ROOT);
    let seed = std::env::var("SEED").map_or(6, |seed| seed.parse().unwrap());
    let mut random = Rng::with_seed(seed);
    let trees: Vec<(String, Vec<String>)> =
        (0..6).map(|at| format!("w{at}")).map(|tree| (tree.clone(), grow(&ws, &tree, &mut random))).collect();
    let bazel = Bazel(&ws, "");
    let all = bazel.tags("//...");
    assert!(all.len() > 50);
    assert_same(&ws.tags("//..."), &all);

    let everything: Vec<&str> = all.keys().map(String::as_str).collect();
    for defines in [&["--define=speed=fast", "--define=size=big"][..], &["--define=speed=fast"], &[]] {
        bazel.run(&[&["test", "--test_env=PATH"], defines, &everything].concat()).is(0);
        let log = |label: &str| {
            (label.to_owned(), format!("bazel-testlogs/{}/test.log", label[2..].replace(':', "/")))
        };
        let results = ws.run(0, &[defines, &everything].concat());
        let own = |test: &serde_json::Value| {
            [&test["label"], &test["attempts"][0]["log"]].map(|text| text.as_str().unwrap().to_owned()).into()
        };
        assert_same(
            &printed(&ws, results.tests().iter().map(own)),
            &printed(&ws, everything.iter().copied().map(log)),
        );
    }

    let mut selected = 0;
    for _ in 0..10 {
        let mut words =
            vec![format!("--test_tag_filters={}", signed(&mut random, &TAGS, 2).join(",")), "--".to_owned()];
        for (tree, labels) in &trees {
            for at in 0..random.usize(1..5) {
                words.push(format!(
                    "{}{}",
                    if at > 0 && random.bool() { "-" } else { "" },
                    pattern(&mut random, tree, labels)
                ));
            }
        }
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let output = bazel.run(&[&["test", "--test_env=PATH", "--test_summary=short"], &words[..]].concat());
        assert!([0, 4].contains(&output.code), "{}", output.text);
        let theirs: BTreeSet<&str> = output
            .stdout
            .lines()
            .filter(|line| line.contains("PASSED"))
            .filter_map(|line| line.split(' ').next())
            .collect();
        assert_eq!(ws.list(&words), Vec::from_iter(theirs.iter().copied()), "{words:?}");
        selected += theirs.len();
    }
    assert!(selected > 30);
}
