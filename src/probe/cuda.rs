//! Lists CUDA devices through the driver API, which needs no toolkit and no context.

use std::ffi::{CStr, c_char};
use std::path::Path;

use anyhow::{Context, Result, bail};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::{c_text, hex, library, name_at};
use crate::device::{ByteSize, Device, Driver, Finding};
use crate::process;

/// With `check`, each device must also take a small write.
pub fn find(check: bool) -> Result<Finding> {
    let Some(driver) = library::open(["libcuda.so.1", "libcuda.so"])? else {
        return Ok(Finding::Absent("libcuda.so.1 is not installed".into()));
    };
    let path = library::file_of(driver, "cuInit")?;
    // SAFETY: a library of that name has just been loaded, so this does not panic.
    if library::file_of(unsafe { sys::culib() }, "cuInit")? != path {
        return ask_again_with(&path);
    }
    // SAFETY: takes no pointer.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => return Ok(no_device()),
        CUresult::CUDA_ERROR_STUB_LIBRARY => {
            return Ok(Finding::Absent("libcuda is only the toolkit's stub".into()));
        }
        result => succeed("cuInit", result)?,
    }
    let mut count = 0;
    // SAFETY: the pointer is to a live integer.
    succeed("cuDeviceGetCount", unsafe { sys::cuDeviceGetCount(&mut count) })?;
    let version = driver_version(&path)?;
    let devices: Vec<Device> =
        (0..count).map(|index| describe(index, &version, check)).collect::<Result<_>>()?;
    Ok(if devices.is_empty() { no_device() } else { Finding::Devices(devices) })
}

fn no_device() -> Finding {
    Finding::Absent("the CUDA driver finds no device".into())
}

/// cudarc prefers `libcuda.so`, often the toolkit's stub, to the `libcuda.so.1` that programs
/// load. This asks again from a process in which both names are the driver.
fn ask_again_with(driver: &Path) -> Result<Finding> {
    const ALREADY: &str = "RULEGEN_LIBCUDA_LINKED";
    if std::env::var_os(ALREADY).is_some() {
        bail!("another libcuda.so hides {}", driver.display());
    }
    let folder = tempfile::tempdir()?;
    std::os::unix::fs::symlink(driver, folder.path().join("libcuda.so"))?;
    let inherited = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = [folder.path().to_owned()].into_iter().chain(std::env::split_paths(&inherited));
    let status = process::own_command(super::CHILD_COMMAND)
        .args(std::env::args_os().skip(2))
        .env("LD_LIBRARY_PATH", std::env::join_paths(folders)?)
        .env(ALREADY, "1")
        .status()?;
    drop(folder);
    std::process::exit(status.code().with_context(|| format!("the probe ended with {status}"))?)
}

fn describe(index: i32, version: &str, check: bool) -> Result<Device> {
    let (mut handle, mut memory, mut major, mut minor) = (0, 0, 0, 0);
    let (mut model, mut pci) = ([0u8; 256], [0u8; 32]);
    let mut uuid = sys::CUuuid { bytes: [0; 16] };
    // SAFETY: each pointer is to a live value of the type, or a buffer of the length, that is asked.
    unsafe {
        succeed("cuDeviceGet", sys::cuDeviceGet(&mut handle, index))?;
        succeed("cuDeviceGetName", sys::cuDeviceGetName(model.as_mut_ptr().cast(), 255, handle))?;
        succeed("cuDeviceTotalMem", sys::cuDeviceTotalMem_v2(&mut memory, handle))?;
        succeed("cuDeviceGetUuid", sys::cuDeviceGetUuid_v2(&mut uuid, handle))?;
        let address = sys::cuDeviceGetPCIBusId(pci.as_mut_ptr().cast(), 31, handle);
        succeed("cuDeviceGetPCIBusId", address)?;
        for (value, attribute) in [
            (&mut major, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
            (&mut minor, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        ] {
            succeed("cuDeviceGetAttribute", sys::cuDeviceGetAttribute(value, attribute, handle))?;
        }
    }
    if check {
        write_to(handle)?;
    }
    let (model, pci) = (c_text(&model), c_text(&pci).to_lowercase());
    let uuid = hex(&uuid.bytes.map(|byte| byte.to_ne_bytes()[0]));
    let kind = if model.contains("MIG") { "MIG" } else { "GPU" };
    let groups = [kind, &uuid[..8], &uuid[8..12], &uuid[12..16], &uuid[16..20], &uuid[20..]];
    Ok(Device {
        name: name_at("nvidia", &pci),
        drivers: [(Driver::CUDA, groups.join("-"))].into(),
        model: Some(model),
        vendor: Some("nvidia".into()),
        arch: Some(format!("sm_{major}{minor}")),
        memory: Some(ByteSize(memory as u64)),
        driver_version: Some(version.to_owned()),
        uuid: Some(uuid),
        pci: Some(pci),
        ..Device::default()
    })
}

fn write_to(device: sys::CUdevice) -> Result<()> {
    const PATTERN: u32 = 0x5eed_c0de;
    let (mut context, mut memory, mut word) = (std::ptr::null_mut(), 0, 0u32);
    // SAFETY: each pointer is to a live value, and four bytes are allocated, set and copied.
    unsafe {
        succeed("cuDevicePrimaryCtxRetain", sys::cuDevicePrimaryCtxRetain(&mut context, device))?;
        succeed("cuCtxSetCurrent", sys::cuCtxSetCurrent(context))?;
        succeed("cuMemAlloc", sys::cuMemAlloc_v2(&mut memory, 4))?;
        succeed("cuMemsetD32", sys::cuMemsetD32_v2(memory, PATTERN, 1))?;
        succeed("cuMemcpyDtoH", sys::cuMemcpyDtoH_v2((&raw mut word).cast(), memory, 4))?;
    }
    if word != PATTERN {
        bail!("the device returned {word:#x} where {PATTERN:#x} was written");
    }
    Ok(())
}

/// NVIDIA puts the driver's version in the library's name. Failing that, the CUDA version that
/// it supports is the nearest thing.
fn driver_version(library: &Path) -> Result<String> {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    if let Some(version) = name.strip_prefix("libcuda.so.").filter(|v| v.len() > "1.1".len()) {
        return Ok(version.to_owned());
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    succeed("cuDriverGetVersion", unsafe { sys::cuDriverGetVersion(&mut version) })?;
    Ok(format!("{}.{}", version / 1000, version % 1000 / 10))
}

fn succeed(call: &str, result: CUresult) -> Result<()> {
    let code = result as u32;
    if code == 0 {
        return Ok(());
    }
    // The driver names the code, since it may be newer than cudarc's list.
    type GetName = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut name = std::ptr::null();
    // SAFETY: that is the function's type, and it leaves null or a static C string in `name`.
    let name = unsafe {
        let get_name = library::symbol::<GetName>(sys::culib(), "cuGetErrorName");
        let named = get_name.is_ok_and(|get_name| get_name(code, &mut name) == 0) && !name.is_null();
        named.then(|| format!(" ({})", CStr::from_ptr(name).to_string_lossy()))
    };
    bail!("{call} returned {code}{}", name.unwrap_or_default())
}
