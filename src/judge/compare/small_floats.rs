//! Decodes bfloat16 and the float8 types of `ml_dtypes`.

use half::bf16;

use crate::spec::VoidDtype;

/// Which bit patterns of a float8 type are not finite.
#[derive(Clone, Copy)]
enum Specials {
    /// The highest exponent is for infinity and NaN.
    Ieee,
    /// No infinity. NaN has all bits of the exponent and the fraction set.
    NanIsHighest,
    /// No infinity. NaN takes the place of -0.
    NanIsNegativeZero,
}

/// The bytes are little-endian.
pub fn decode(dtype: VoidDtype, bytes: &[u8]) -> Vec<f64> {
    let (exponent_bits, fraction_bits, bias, specials) = match dtype {
        VoidDtype::Bfloat16 => {
            return bytes.as_chunks().0.iter().map(|one| bf16::from_le_bytes(*one).to_f32().into()).collect();
        }
        VoidDtype::E3m4 => (3, 4, 3, Specials::Ieee),
        VoidDtype::E4m3 => (4, 3, 7, Specials::Ieee),
        VoidDtype::E4m3b11fnuz => (4, 3, 11, Specials::NanIsNegativeZero),
        VoidDtype::E4m3fn => (4, 3, 7, Specials::NanIsHighest),
        VoidDtype::E4m3fnuz => (4, 3, 8, Specials::NanIsNegativeZero),
        VoidDtype::E5m2 => (5, 2, 15, Specials::Ieee),
        VoidDtype::E5m2fnuz => (5, 2, 16, Specials::NanIsNegativeZero),
        VoidDtype::E5m3fnu => (5, 3, 15, Specials::NanIsHighest),
        VoidDtype::E8m0fnu => (8, 0, 127, Specials::NanIsHighest),
    };
    let float8 = |bits: i32| {
        let (top_exponent, top_fraction) = ((1 << exponent_bits) - 1, (1 << fraction_bits) - 1);
        let (exponent, fraction) = (bits >> fraction_bits & top_exponent, bits & top_fraction);
        let scaled = |significand: i32, exponent: i32| {
            f64::from(significand) * 2f64.powi(exponent - bias - fraction_bits)
        };
        let magnitude = match specials {
            Specials::Ieee if (exponent, fraction) == (top_exponent, 0) => f64::INFINITY,
            Specials::Ieee if exponent == top_exponent => f64::NAN,
            Specials::NanIsHighest if (exponent, fraction) == (top_exponent, top_fraction) => f64::NAN,
            Specials::NanIsNegativeZero if bits == 0x80 => f64::NAN,
            // A type without a fraction has no zero and no subnormal numbers.
            _ if exponent == 0 && fraction_bits > 0 => scaled(fraction, 1),
            _ => scaled(fraction + (1 << fraction_bits), exponent),
        };
        // An unsigned type has no bit left over.
        if bits >> (exponent_bits + fraction_bits) == 1 { -magnitude } else { magnitude }
    };
    if bytes.len() < 256 {
        return bytes.iter().map(|byte| float8((*byte).into())).collect();
    }
    let table: [f64; 256] = std::array::from_fn(|bits| float8(bits as i32));
    bytes.iter().map(|byte| table[usize::from(*byte)]).collect()
}
