//! Tells a Python file that runs its tests from one that only defines them, and so exits with 0.

use std::path::Path;

use ruff_python_ast::visitor::{self, Visitor};
use ruff_python_ast::{Expr, Stmt};
use rustc_hash::{FxHashMap, FxHashSet};

/// A file that cannot be read or parsed gets the benefit of the doubt.
pub fn only_defines_tests(path: &Path) -> bool {
    crate::file::read_lossily(path).is_ok_and(|source| source_only_defines_tests(&source))
}

pub fn source_only_defines_tests(source: &str) -> bool {
    if !source.contains("def test") && !source.contains("class ") {
        return false;
    }
    let Ok(module) = ruff_python_parser::parse_module(source) else { return false };
    let mut top = Uses { in_definitions: false, ..Uses::default() };
    top.visit_body(&module.syntax().body);
    // A class may inherit its tests. In a file that only defines things, it can be nothing else.
    let only_defines = module.syntax().body.iter().all(is_definition);
    let inherits =
        |stmt: &Stmt| only_defines && stmt.as_class_def_stmt().is_some_and(|class| !class.bases().is_empty());
    let tests: FxHashSet<&str> = top
        .definitions
        .iter()
        .filter(|(_, stmt)| is_test(stmt) || inherits(stmt))
        .map(|(name, _)| *name)
        .collect();
    if tests.is_empty() {
        return false;
    }
    // Follow the names that the top level uses, through the file's own functions and classes.
    let mut definitions: FxHashMap<&str, &Stmt> = top.definitions.iter().copied().collect();
    top.in_definitions = true;
    while let Some(name) = top.names.pop() {
        if tests.contains(name) {
            return false;
        } else if let Some(definition) = definitions.remove(name) {
            top.visit_stmt(definition);
        }
    }
    !top.may_find_tests
}

fn is_definition(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::Expr(statement) => statement.value.is_string_literal_expr(),
        Stmt::Import(_) | Stmt::ImportFrom(_) | Stmt::FunctionDef(_) | Stmt::ClassDef(_) => true,
        _ => matches!(stmt, Stmt::Assign(_) | Stmt::AnnAssign(_) | Stmt::Delete(_)),
    }
}

fn is_test(stmt: &Stmt) -> bool {
    match stmt {
        Stmt::FunctionDef(function) => function.name.starts_with("test"),
        Stmt::ClassDef(class) => class.body.iter().any(is_test),
        _ => false,
    }
}

#[derive(Default)]
struct Uses<'a> {
    /// Whether to look inside functions and classes, or only to note them.
    in_definitions: bool,
    under_main_guard: bool,
    definitions: Vec<(&'a str, &'a Stmt)>,
    names: Vec<&'a str>,
    /// Whether something is called that could find the tests without naming them.
    may_find_tests: bool,
}

impl<'a> Visitor<'a> for Uses<'a> {
    fn visit_stmt(&mut self, stmt: &'a Stmt) {
        match stmt {
            Stmt::FunctionDef(function) if !self.in_definitions => {
                self.definitions.push((function.name.as_str(), stmt));
                // MLIR's tests are run by a decorator: `@run`.
                let mut decorators =
                    function.decorator_list.iter().filter_map(|d| d.expression.as_name_expr());
                self.may_find_tests |=
                    decorators.any(|name| name.id.as_str() == "run" || is_runner(name.id.as_str()));
            }
            Stmt::ClassDef(class) if !self.in_definitions => {
                self.definitions.push((class.name.as_str(), stmt))
            }
            Stmt::If(branch) => {
                let is_main =
                    |e: &Expr| e.as_string_literal_expr().is_some_and(|s| s.value.to_str() == "__main__");
                let guard = branch
                    .test
                    .as_compare_expr()
                    .is_some_and(|compare| compare.comparators.iter().chain([&*compare.left]).any(is_main));
                let before = self.under_main_guard;
                self.under_main_guard |= guard;
                visitor::walk_stmt(self, stmt);
                self.under_main_guard = before;
            }
            _ => visitor::walk_stmt(self, stmt),
        }
    }

    fn visit_expr(&mut self, expr: &'a Expr) {
        match expr {
            Expr::Name(name) if name.ctx.is_load() => self.names.push(name.id.as_str()),
            // `test_a.slow = True` runs nothing.
            Expr::Attribute(attribute) if !attribute.ctx.is_load() => return,
            Expr::Call(call) => {
                let callee = match &*call.func {
                    Expr::Name(name) => name.id.as_str(),
                    Expr::Attribute(attribute) => attribute.attr.as_str(),
                    _ => "",
                };
                self.may_find_tests |= is_runner(callee) || (self.under_main_guard && callee != "print");
            }
            _ => {}
        }
        visitor::walk_expr(self, expr);
    }
}

fn is_runner(callee: &str) -> bool {
    let looks_around = ["globals", "locals", "vars", "dir", "getmembers", "__subclasses__", "testmod"];
    let callee = callee.trim_start_matches('_').to_lowercase();
    looks_around.iter().any(|name| name.trim_start_matches('_') == callee)
        || callee.split('_').any(|word| word == "main")
        || ["loadtests", "defaulttestloader"].iter().any(|part| callee.contains(part))
        || (callee.contains("run")
            && (callee.contains("test") || callee.contains("suite") || callee.contains("all")))
}

#[cfg(test)]
mod tests {
    use super::source_only_defines_tests;

    const FUNCTION: &str = "def test_a():\n    assert False\n";
    const CLASS: &str = "class A(unittest.TestCase):\n    def test_a(self):\n        main()\n";

    #[test]
    fn setting_things_up_is_not_running_tests() {
        for rest in [
            "",
            "np.random.seed(0)\nlog = logging.getLogger(__name__)\n",
            "def make():\n    return 1\nDATA = make()\n",
            "def main():\n    test_a()\n",
            "V = subprocess.run(['true'])\n",
            "test_a.slow = True\n",
            "class B(A):\n    pass\ndel A\n",
            "# if __name__ == '__main__': unittest.main()\n",
            "'''unittest.main()'''\n",
            "if __name__ == '__main__':\n    pass\n",
            "pytestmark = pytest.mark.skipif(not onnxruntime.get_device(), reason='')\n",
        ] {
            for tests in [FUNCTION, CLASS] {
                assert!(source_only_defines_tests(&format!("{tests}{rest}")), "{tests}{rest}");
            }
        }
    }

    #[test]
    fn every_usual_way_to_run_them_counts() {
        for rest in [
            "test_a()\n",
            "for test in [test_a]:\n    test()\n",
            "def go():\n    test_a()\ngo()\n",
            "unittest.main()\n",
            "sys.exit(pytest.main([__file__]))\n",
            "if __name__ == '__main__':\n    harness.start()\n",
            "for name, f in list(globals().items()):\n    f()\n",
            "run_tests()\n",
            "@run\ndef test_b():\n    pass\n",
        ] {
            assert!(!source_only_defines_tests(&format!("{FUNCTION}{rest}")), "{rest}");
        }
        assert!(source_only_defines_tests("from base import Base\nclass T(Base):\n    dtype = 'f32'\n"));
        assert!(!source_only_defines_tests("class Net(Module):\n    pass\ncheck()\n"));
        assert!(!source_only_defines_tests("# def test\nassert 1 + 1 == 2\n"));
    }
}
