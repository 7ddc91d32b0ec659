//! The least that a listing can cost with the starlark crate: a process that evaluates one small macro,
//! and reads no file.

use starlark::environment::{Globals, Module};
use starlark::eval::Evaluator;
use starlark::syntax::{AstModule, Dialect};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MACRO: &str = r#"
def suite(count):
    return "\n".join(["op{}__target_backends__cpu".format(at) for at in range(count)])
suite(100)
"#;

fn main() -> starlark::Result<()> {
    let ast = AstModule::parse("BUILD", MACRO.to_owned(), &Dialect::Standard)?;
    Module::with_temp_heap(|module| {
        println!("{}", Evaluator::new(&module).eval_module(ast, &Globals::standard())?.to_str());
        Ok(())
    })
}
