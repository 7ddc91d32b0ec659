//! What is known about NVIDIA's and AMD's architecture names.

/// AMD's generations, as patterns over `gfx` names.
pub const FAMILIES: [(&str, &[&str]); 8] = [
    ("cdna1", &["gfx908"]),
    ("cdna2", &["gfx90a"]),
    ("cdna3", &["gfx94*"]),
    ("cdna4", &["gfx95*"]),
    ("rdna1", &["gfx101*"]),
    ("rdna2", &["gfx103*"]),
    ("rdna3", &["gfx11*"]),
    ("rdna4", &["gfx120*"]),
];

pub const CATEGORIES: [&str; 3] = ["instinct", "radeon", "apu"];

const INSTINCT: [&str; 6] = ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"];
const INTEGRATED: [&str; 13] = [
    "gfx902", "gfx909", "gfx90c", "gfx1013", "gfx1033", "gfx1035", "gfx1036", "gfx1037", "gfx1103",
    "gfx1150", "gfx1151", "gfx1152", "gfx1153",
];

/// The vendor whose name this is, and its place in that vendor's order.
pub fn rank(arch: &str) -> Option<(&'static str, u32)> {
    if let Some(number) = arch.strip_prefix("sm_") {
        let number = number.strip_suffix(['a', 'f']).unwrap_or(number);
        let rank = number.parse().ok().filter(|rank| (10..200).contains(rank))?;
        return Some(("nvidia", rank));
    }
    let number = arch
        .strip_prefix("gfx")
        .filter(|number| number.len() == 3 || (number.len() == 4 && number.starts_with('1')))?;
    Some(("amd", u32::from_str_radix(number, 16).ok()?))
}

pub fn categories(arch: &str, model: &str) -> Vec<String> {
    // The MI300A shares gfx942 with the discrete MI300X.
    let apu = INTEGRATED.contains(&arch) || model.contains("MI300A");
    let radeon = !apu && ["gfx10", "gfx11", "gfx120"].iter().any(|start| arch.starts_with(start));
    let held = [INSTINCT.contains(&arch), radeon, apu];
    CATEGORIES.iter().zip(held).filter(|(_, held)| *held).map(|(c, _)| c.to_string()).collect()
}
