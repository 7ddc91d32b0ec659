//! Compares runs of array elements, of any two numeric types.

use half::f16;
use npyz::{DType, Endianness, TypeChar};

use super::{Differences, allowance, beyond, excess, small_floats};
use crate::spec::{Tolerance, VoidDtype};

#[derive(Clone, Copy, PartialEq)]
pub struct Element {
    kind: TypeChar,
    pub size: usize,
    big_endian: bool,
    /// Set for a float that is none of numpy's own.
    small: Option<VoidDtype>,
}

impl Element {
    pub fn of(dtype: &DType) -> Option<Element> {
        let DType::Plain(plain) = dtype else { return None };
        let (kind, size) = (plain.type_char(), plain.size_field() as usize);
        let sizes: &[usize] = match kind {
            TypeChar::Bool | TypeChar::Int | TypeChar::Uint => &[1, 2, 4, 8],
            TypeChar::Float => &[2, 4, 8, 16],
            TypeChar::Complex => &[8, 16, 32],
            _ => &[],
        };
        sizes.contains(&size).then_some(Element {
            kind,
            size,
            big_endian: plain.endianness() == Endianness::Big,
            small: None,
        })
    }

    /// Raw bytes that hold floats of the type `named`, if they have its size.
    pub fn of_void(dtype: &DType, named: VoidDtype) -> Option<Element> {
        let DType::Plain(plain) = dtype else { return None };
        (plain.type_char() == TypeChar::RawData && plain.size_field() == named.size() as u64).then_some(
            Element {
                kind: TypeChar::Float,
                size: named.size(),
                big_endian: plain.endianness() == Endianness::Big,
                small: Some(named),
            },
        )
    }

    /// Whether every element of a little-endian run is NaN. A complex one is if either part is.
    pub fn are_all_nan(self, bytes: &[u8]) -> bool {
        self.reals(bytes)
            .chunks(self.size / self.part_size())
            .all(|parts| parts.iter().any(|part| part.is_nan()))
    }

    fn is_integer(self) -> bool {
        !matches!(self.kind, TypeChar::Float | TypeChar::Complex)
    }

    /// The size of one real number in it.
    fn part_size(self) -> usize {
        if self.kind == TypeChar::Complex { self.size / 2 } else { self.size }
    }

    /// The size of the smallest float that numpy would take for it. bfloat16 and float8 count as float32,
    /// since they would round the tolerances themselves too coarsely.
    fn precision(self) -> usize {
        match self.small {
            Some(_) => 4,
            None if self.is_integer() => self.size * 2,
            None => self.part_size(),
        }
    }

    pub fn make_little_endian(self, bytes: &mut [u8]) {
        if self.big_endian {
            bytes.chunks_exact_mut(self.part_size()).for_each(<[u8]>::reverse);
        }
    }

    fn integer(self, bytes: &[u8]) -> i128 {
        let is_negative = self.kind == TypeChar::Int && bytes.last().is_some_and(|top| *top >= 0x80);
        let mut wide = [if is_negative { 0xff } else { 0 }; 16];
        wide[..bytes.len()].copy_from_slice(bytes);
        i128::from_le_bytes(wide)
    }

    /// For a complex type, the real and the imaginary parts in turn.
    fn reals(self, bytes: &[u8]) -> Vec<f64> {
        fn each<const N: usize>(bytes: &[u8], read: impl Fn([u8; N]) -> f64) -> Vec<f64> {
            bytes.as_chunks().0.iter().copied().map(read).collect()
        }
        if let Some(dtype) = self.small {
            return small_floats::decode(dtype, bytes);
        }
        match self.part_size() {
            _ if self.is_integer() => {
                bytes.chunks_exact(self.size).map(|one| self.integer(one) as f64).collect()
            }
            2 => each(bytes, |one| f16::from_le_bytes(one).to_f64()),
            4 => each(bytes, |one| f32::from_le_bytes(one).into()),
            8 => each(bytes, f64::from_le_bytes),
            _ => each(bytes, long_double),
        }
    }

    fn complex(self, bytes: &[u8]) -> (f64, f64) {
        let parts = self.reals(bytes);
        (parts[0], parts.get(1).copied().unwrap_or(0.0))
    }

    fn show(self, bytes: &[u8]) -> String {
        let real = |value: f64| {
            if self.part_size() <= 4 { format!("{:?}", value as f32) } else { format!("{value:?}") }
        };
        match (self.kind, self.complex(bytes)) {
            (TypeChar::Complex, (re, im)) => format!("({}, {}j)", real(re), real(im)),
            (TypeChar::Float, (value, _)) => real(value),
            _ => self.integer(bytes).to_string(),
        }
    }
}

/// x86's 80 bits and padding, or elsewhere IEEE's 128. Both have a sign and 15 bits of exponent.
fn long_double(bytes: [u8; 16]) -> f64 {
    let bits = u128::from_le_bytes(bytes);
    let (top, significand) = match cfg!(target_arch = "x86_64") {
        true => ((bits >> 64) as u16, bits as u64),
        false => ((bits >> 112) as u16, (bits >> 49) as u64 | u64::from(bits << 1 != 0) << 63),
    };
    let magnitude = match top & 0x7fff {
        0x7fff if significand << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        exponent => significand as f64 / 2f64.powi(63) * 2f64.powi(i32::from(exponent) - 16383),
    };
    if top >> 15 == 1 { -magnitude } else { magnitude }
}

/// Both runs are little-endian, and have the same elements in the same order. `index` names one.
pub fn compare(
    (ours, actual): (Element, &[u8]),
    (theirs, wanted): (Element, &[u8]),
    tolerance: Tolerance,
    index: &dyn Fn(usize) -> String,
    differences: &mut Differences,
) {
    differences.compared += (actual.len() / ours.size) as u64;
    if (ours.kind, ours.size, ours.small) == (theirs.kind, theirs.size, theirs.small) && actual == wanted {
        return;
    }
    let pair =
        |at: usize| (&actual[at * ours.size..][..ours.size], &wanted[at * theirs.size..][..theirs.size]);
    let mut note = |at: usize, excess: f64| {
        differences.note(excess, || (index(at), ours.show(pair(at).0), theirs.show(pair(at).1)))
    };
    let pairs = (0..actual.len() / ours.size).map(|at| (at, pair(at)));
    if ours.is_integer() && theirs.is_integer() {
        let distances = pairs.map(|(at, (a, b))| (at, (ours.integer(a) - theirs.integer(b)).abs()));
        distances.filter(|(_, distance)| *distance > 0).for_each(|(at, distance)| note(at, distance as f64));
    } else if [ours.kind, theirs.kind].contains(&TypeChar::Complex) {
        let is_single = ours.precision().max(theirs.precision()) <= 4;
        let round = |exact: f64| if is_single { (exact as f32).into() } else { exact };
        for (at, (a, b)) in pairs.map(|(at, (a, b))| (at, (ours.complex(a), theirs.complex(b)))) {
            let (distance, size) = (round(round(a.0 - b.0).hypot(round(a.1 - b.1))), round(b.0.hypot(b.1)));
            let allowed = allowance(size, tolerance, round);
            let both_nan = [a, b].iter().all(|(re, im)| re.is_nan() || im.is_nan());
            if !((distance <= allowed && size.is_finite()) || a == b || both_nan) {
                note(at, beyond(distance, allowed));
            }
        }
    } else {
        let (actual, wanted) = (ours.reals(actual), theirs.reals(wanted));
        match ours.precision().max(theirs.precision()) {
            2 => compare_reals(&actual, &wanted, tolerance, |exact| f16::from_f64(exact).to_f64(), note),
            4 => compare_reals(&actual, &wanted, tolerance, |exact| (exact as f32).into(), note),
            _ => compare_reals(&actual, &wanted, tolerance, |exact| exact, note),
        }
    }
}

fn compare_reals(
    actual: &[f64],
    wanted: &[f64],
    tolerance: Tolerance,
    round: impl Fn(f64) -> f64,
    mut note: impl FnMut(usize, f64),
) {
    for (at, (a, b)) in actual.iter().zip(wanted).enumerate() {
        if let Some(excess) = excess(*a, *b, tolerance, &round) {
            note(at, excess);
        }
    }
}
