//! Lists HIP devices through the run-time library.
//!
//! The library is loaded when it is needed, so that one binary starts on every machine. With the
//! `hip-sys` feature it is linked instead, and the same calls are made.

use std::ffi::{c_char, c_int, c_void};

use anyhow::{Result, bail};

use super::{c_text, name_at};
use crate::device::{ByteSize, Device, Driver, Finding};

const NO_DEVICE: c_int = 100;

/// Where `gcnArchName` lies in the two layouts of `hipDeviceProp_t`.
const ARCH_AT_R0000: usize = 396;
#[cfg(not(feature = "hip-sys"))]
const ARCH_AT_R0600: usize = 1160;

/// Larger than any layout, and as strictly aligned.
#[repr(C, align(16))]
struct Properties([u8; 4096]);

struct Api {
    count: unsafe extern "C" fn(*mut c_int) -> c_int,
    properties: unsafe extern "C" fn(*mut Properties, c_int) -> c_int,
    arch_at: usize,
    memory: unsafe extern "C" fn(*mut usize, c_int) -> c_int,
    pci: unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int,
    version: unsafe extern "C" fn(*mut c_int) -> c_int,
    /// Since ROCm 5.2. A mask can name a device by it.
    uuid: Option<unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int>,
    /// Only a health check needs these.
    write: Result<Write>,
}

struct Write {
    malloc: unsafe extern "C" fn(*mut *mut c_void, usize) -> c_int,
    memset: unsafe extern "C" fn(*mut c_void, c_int, usize) -> c_int,
    synchronize: unsafe extern "C" fn() -> c_int,
}

#[cfg(not(feature = "hip-sys"))]
fn load() -> Result<Option<Api>> {
    use super::library::{open, symbol};

    // The caller's choice of ROCm wins over a newer one of the system's.
    let chosen = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let rocm = std::env::var("ROCM_PATH").ok().map(|root| format!("{root}/lib/"));
    let folders = (chosen.split(':').filter(|folder| !folder.is_empty()))
        .map(|folder| format!("{folder}/"))
        .chain(rocm)
        .chain([String::new(), "/opt/rocm/lib/".to_owned()]);
    let names = folders
        .flat_map(|folder| [".7", ".6", ".5", ""].map(|version| format!("{folder}libamdhip64.so{version}")));
    let Some(hip) = open(names)? else { return Ok(None) };
    // SAFETY: the fields have the types that hip_runtime_api.h gives these functions.
    unsafe {
        let (properties, arch_at) = match symbol(hip, "hipGetDevicePropertiesR0600") {
            Ok(properties) => (properties, ARCH_AT_R0600),
            Err(_) => (symbol(hip, "hipGetDeviceProperties")?, ARCH_AT_R0000),
        };
        let write = || {
            Ok(Write {
                malloc: symbol(hip, "hipMalloc")?,
                memset: symbol(hip, "hipMemset")?,
                synchronize: symbol(hip, "hipDeviceSynchronize")?,
            })
        };
        Ok(Some(Api {
            count: symbol(hip, "hipGetDeviceCount")?,
            properties,
            arch_at,
            memory: symbol(hip, "hipDeviceTotalMem")?,
            pci: symbol(hip, "hipDeviceGetPCIBusId")?,
            version: symbol(hip, "hipDriverGetVersion")?,
            uuid: symbol(hip, "hipDeviceGetUuid").ok(),
            write: write(),
        }))
    }
}

#[cfg(feature = "hip-sys")]
#[allow(clippy::missing_transmute_annotations, reason = "the fields state the types")]
fn load() -> Result<Option<Api>> {
    use hip_sys::hiprt;
    use std::mem::transmute;

    // SAFETY: the fields differ from hip-sys's declarations only in taking its error enum as the
    // integer that it is, so that a code which it does not list is harmless, and in a larger buffer.
    unsafe {
        Ok(Some(Api {
            count: transmute(hiprt::hipGetDeviceCount as *const ()),
            properties: transmute(hiprt::hipGetDeviceProperties as *const ()),
            arch_at: ARCH_AT_R0000,
            memory: transmute(hiprt::hipDeviceTotalMem as *const ()),
            pci: transmute(hiprt::hipDeviceGetPCIBusId as *const ()),
            version: transmute(hiprt::hipDriverGetVersion as *const ()),
            uuid: Some(transmute(hiprt::hipDeviceGetUuid as *const ())),
            write: Ok(Write {
                malloc: transmute(hiprt::hipMalloc as *const ()),
                memset: transmute(hiprt::hipMemset as *const ()),
                synchronize: transmute(hiprt::hipDeviceSynchronize as *const ()),
            }),
        }))
    }
}

/// With `check`, the first device must also take a small write.
pub fn find(check: bool) -> Result<Finding> {
    let Some(api) = load()? else {
        return Ok(Finding::Absent("libamdhip64 is not installed".into()));
    };
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    let result = unsafe { (api.count)(&mut count) };
    if result == NO_DEVICE || (result == 0 && count == 0) {
        return Ok(Finding::Absent("the HIP runtime finds no device".into()));
    }
    succeed("hipGetDeviceCount", result)?;
    let devices = (0..count).map(|index| describe(&api, index)).collect::<Result<_>>()?;
    if check {
        let write = api.write?;
        let mut memory = std::ptr::null_mut();
        // SAFETY: the pointer is to a live value, and four bytes are allocated and set.
        unsafe {
            succeed("hipMalloc", (write.malloc)(&mut memory, 4))?;
            succeed("hipMemset", (write.memset)(memory, 1, 4))?;
            succeed("hipDeviceSynchronize", (write.synchronize)())?;
        }
    }
    Ok(Finding::Devices(devices))
}

fn describe(api: &Api, index: c_int) -> Result<Device> {
    let (mut properties, mut pci) = (Properties([0; 4096]), [0u8; 32]);
    let (mut memory, mut version) = (0, 0);
    // SAFETY: each pointer is to a live value of the type, or a buffer of the length, that is asked.
    unsafe {
        succeed("hipGetDeviceProperties", (api.properties)(&mut properties, index))?;
        succeed("hipDeviceTotalMem", (api.memory)(&mut memory, index))?;
        succeed("hipDeviceGetPCIBusId", (api.pci)(pci.as_mut_ptr().cast(), 31, index))?;
        succeed("hipDriverGetVersion", (api.version)(&mut version))?;
    }
    let mut uuid = [0; 16];
    // SAFETY: `hipUUID` is 16 bytes, which AMD fills with hexadecimal digits.
    let has_uuid = api.uuid.is_some_and(|get| unsafe { get(&mut uuid, index) } == 0);
    let pci = c_text(&pci).to_lowercase();
    let (major, minor, patch) = (version / 10_000_000, version / 100_000 % 100, version % 100_000);
    Ok(Device {
        name: name_at("amd", &pci),
        drivers: [(Driver::HIP, index.to_string())].into(),
        model: Some(c_text(&properties.0[..256])),
        vendor: Some("amd".into()),
        arch: Some(c_text(&properties.0[api.arch_at..][..256])),
        memory: Some(ByteSize(memory as u64)),
        driver_version: Some(format!("{major}.{minor}.{patch}")),
        uuid: (has_uuid && uuid.iter().all(u8::is_ascii_hexdigit)).then(|| c_text(&uuid)),
        pci: Some(pci),
        ..Device::default()
    })
}

fn succeed(call: &str, result: c_int) -> Result<()> {
    if result != 0 {
        bail!("{call} returned {result}");
    }
    Ok(())
}
