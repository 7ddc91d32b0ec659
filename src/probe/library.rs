//! Loads a driver's shared library, and tells one that is missing from one that is damaged.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use libloading::Library;

/// The first of `names` that is installed. It is never unloaded: drivers leave threads behind.
pub fn open<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<Option<&'static Library>> {
    for name in names {
        let name = name.as_ref();
        // SAFETY: this runs the library's initialisers, in a process that exists to take that risk.
        match unsafe { Library::new(name) } {
            Ok(library) => return Ok(Some(Box::leak(Box::new(library)))),
            Err(error) => {
                let cause = anyhow!(error).root_cause().to_string();
                // The loader's message starts with the file that it missed, which may be a dependency.
                if !(cause.starts_with(&format!("{name}: ")) && cause.contains("No such file")) {
                    bail!("cannot load {name}: {cause}");
                }
            }
        }
    }
    Ok(None)
}

/// # Safety
/// `T` must be the type of the symbol `name`.
pub unsafe fn symbol<T: Copy>(library: &'static Library, name: &str) -> Result<T> {
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    let symbol = unsafe { library.get::<T>(name) };
    symbol.map(|symbol| *symbol).ok().with_context(|| format!("the library lacks the symbol {name}"))
}

/// The real file that defines the symbol `name` of `library`.
pub fn file_of(library: &'static Library, name: &str) -> Result<PathBuf> {
    // SAFETY: any symbol is an address. `dladdr` fills `info`, for which all zeros is valid, and
    // on success names the file in a C string that lives while the library is loaded.
    let path = unsafe {
        let address = symbol::<*const c_void>(library, name)?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 {
            bail!("no library holds {name}");
        }
        CStr::from_ptr(info.dli_fname)
    };
    Ok(std::fs::canonicalize(OsStr::from_bytes(path.to_bytes()))?)
}
