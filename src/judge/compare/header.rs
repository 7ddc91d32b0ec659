//! Reads the header of a `.npy` array.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use npyz::{DType, NpyHeader, Order, TypeChar};

use super::elements::Element;
use crate::limits::{ARRAY_HEADER, ARRAY_NESTING};
use crate::spec::VoidDtype;

/// What numpy writes for float8_e5m2, the only small float that it does not save as raw bytes.
const E5M2: &[u8] = b"'descr': '<f1'";

pub struct Header {
    pub dtype: DType,
    pub shape: Vec<u64>,
    pub order: Order,
    is_e5m2: bool,
}

impl Header {
    pub fn read(array: &mut impl Read) -> Result<Header> {
        let mut start = [0; 12];
        array.read_exact(&mut start)?;
        // After the magic word come the version, and a length of two bytes or four.
        let [_, _, _, _, _, _, version, _, a, b, c, d] = start;
        let (text, length) = match version {
            _ if !start.starts_with(b"\x93NUMPY") => (start.len(), 0),
            ..=1 => (10, u32::from_le_bytes([a, b, 0, 0])),
            _ => (12, u32::from_le_bytes([a, b, c, d])),
        };
        ensure!(length <= ARRAY_HEADER, "its header is longer than the limit of {ARRAY_HEADER} bytes");
        let mut bytes = start.to_vec();
        array.take((text + length as usize).saturating_sub(start.len()) as u64).read_to_end(&mut bytes)?;
        // The parser's time doubles with each level.
        let depths = bytes[text..].iter().scan(0usize, |depth, byte| {
            *depth =
                (*depth + usize::from(b"([{".contains(byte))).saturating_sub(b")]}".contains(byte).into());
            Some(*depth)
        });
        ensure!(
            depths.max() <= Some(ARRAY_NESTING),
            "its header is nested more deeply than the limit of {ARRAY_NESTING}"
        );
        // npyz knows no float of one byte, so it is given raw bytes to parse instead.
        let e5m2 = bytes.windows(E5M2.len()).position(|part| part == E5M2);
        if let Some(at) = e5m2 {
            bytes[at..][..E5M2.len()].copy_from_slice(b"'descr': '|V1'");
        }
        let parsed = NpyHeader::from_reader(&bytes[..])?;
        Ok(Header {
            dtype: parsed.dtype(),
            shape: parsed.shape().to_vec(),
            order: parsed.order(),
            is_e5m2: e5m2.is_some(),
        })
    }

    pub fn count(&self) -> Result<u64> {
        self.shape
            .iter()
            .try_fold(1u64, |count, size| count.checked_mul(*size))
            .context("its shape is absurd")
    }

    /// Whether the elements are raw bytes, of a type that the file does not name.
    pub fn is_void(&self) -> bool {
        !self.is_e5m2 && matches!(&self.dtype, DType::Plain(plain) if plain.type_char() == TypeChar::RawData)
    }

    /// The type of the elements, if they are numbers.
    pub fn element(&self, void_dtype: Option<VoidDtype>) -> Result<Option<Element>> {
        let named = if self.is_e5m2 { Some(VoidDtype::E5m2) } else { void_dtype.filter(|_| self.is_void()) };
        let Some(named) = named else { return Ok(Element::of(&self.dtype)) };
        let element = Element::of_void(&self.dtype, named).with_context(|| {
            let (own, name, size) = (self.dtype.num_bytes().unwrap_or(0), named.name(), named.size());
            format!("its elements are {own}-byte, but void_dtype is {name}, a {size}-byte type")
        })?;
        Ok(Some(element))
    }

    /// The type and the layout, for a message.
    pub fn storage(&self) -> String {
        let dtype = if self.is_e5m2 { VoidDtype::E5m2.name().to_owned() } else { self.dtype.descr() };
        format!("{dtype} in {:?} order", self.order)
    }
}
