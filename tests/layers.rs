//! The rules about the source itself.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// Each source file's top module, path and text.
fn sources() -> Vec<(String, String, String)> {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let paths = WalkDir::new(&src).into_iter().map(|entry| entry.unwrap().into_path());
    let describe = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&src).unwrap().to_str().unwrap().to_owned();
        (name.split(['/', '.']).next().unwrap().to_owned(), name, fs::read_to_string(path).unwrap())
    };
    paths.filter(|path| path.extension().is_some_and(|e| e == "rs")).map(describe).collect()
}

#[test]
fn a_module_imports_only_from_those_above_it() {
    let declaration = Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap();
    let order: Vec<&str> = declaration
        .captures_iter(include_str!("../src/lib.rs"))
        .map(|c| c.get(1).unwrap().as_str())
        .collect();
    let rank = |module: &str| order.iter().position(|known| *known == module).unwrap_or(usize::MAX);
    let import = Regex::new(r"crate::(?:(\w+)|\{([^}]*)\})").unwrap();
    let mut imports = 0;
    for (module, path, text) in sources() {
        for found in import.captures_iter(&text) {
            for used in found.get(1).or(found.get(2)).unwrap().as_str().split(',') {
                imports += 1;
                assert!(rank(used.trim()) <= rank(&module), "{path} imports {used}");
            }
        }
    }
    assert!(imports > 100);
}

#[test]
fn starlark_and_unsafe_stay_in_their_modules() {
    for (module, path, text) in sources() {
        assert!(module == "load" || !text.contains("starlark::"), "{path} knows Starlark");
        assert!(["probe", "process"].contains(&&*module) || !text.contains("unsafe "), "{path} is unsafe");
    }
}
