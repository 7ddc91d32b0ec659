//! `rulegen init`

use std::io::Write;
use std::path::PathBuf;

use super::{Blame, Result, fail, print};
use crate::event::Code;
use crate::file;
use crate::load::Layout;
use crate::spec::words;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make it in
    #[arg(default_value = ".")]
    dir: PathBuf,
}

macro_rules! quickstart {
    ($($path:literal),* $(,)?) => { [$(($path, include_str!(concat!("../../examples/quickstart/", $path)))),*] };
}

const FILES: [(&str, &str); 6] = quickstart![
    "WORKSPACE.rulegen",
    "suite/BUILD.rulegen",
    "suite/buffers.py",
    "suite/copy_test.py",
    "suite/overwrite_test.py",
    "suite/vulkan_buffer.py",
];

pub fn init(Args { dir }: Args) -> Result {
    let in_the_way = FILES.iter().map(|(path, _)| *path).chain(["suite/BUILD", "suite/BUILD.bazel"]);
    if let Some(path) = in_the_way.map(|path| dir.join(path)).find(|path| path.symlink_metadata().is_ok()) {
        return fail(Code::Usage, format!("{} is there already, so nothing was written", path.display()));
    } else if Layout::root_above(&dir) == Some(&dir) {
        return fail(
            Code::Usage,
            format!("{} is a workspace already, so nothing was written", dir.display()),
        );
    }
    file::refuse_links(&dir, "suite").blame(Code::Usage)?;
    for (path, text) in FILES {
        file::replace(&dir.join(path), text.as_bytes()).blame(Code::Machine)?;
    }
    let dir = dir.canonicalize().blame(Code::Machine)?;
    let dir = dir.to_string_lossy();
    print(|out| {
        writeln!(
            out,
            "Made a workspace with one suite. To run:\n  rulegen -C {} run //suite:all",
            words::quote(&dir)
        )
    })?;
    Ok(Code::Success)
}
