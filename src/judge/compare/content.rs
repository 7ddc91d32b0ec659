//! Finds out whether an output holds anything to compare. Each reader stops at the first number.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use npyz::{DType, Endianness, TypeChar};
use regex::bytes::Regex;
use zip::ZipArchive;

use super::Format;
use super::arrays::CHUNK;
use super::elements::Element;
use super::header::Header;
use super::text::NUMBER;
use crate::spec::VoidDtype;

/// A file's content is the greatest of its parts'. So words beside NaN are taken for its labels.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Nothing,
    /// Values that are not numbers: text, booleans or bytes.
    Words,
    Nans,
    /// Raw bytes of an unknown type, which are all NaN in one of the common types.
    LikelyNans,
    /// At least one number that is not NaN.
    Numbers,
}

pub fn of_file(path: &Path, void_dtype: Option<VoidDtype>) -> Result<Content> {
    let file = BufReader::new(File::open(path)?);
    match Format::of(path)? {
        Format::Npy => of_array(file, void_dtype),
        Format::Npz => {
            let mut archive = ZipArchive::new(file)?;
            greatest((0..archive.len()).map(|at| of_array(archive.by_index(at)?, void_dtype)))
        }
        Format::Json => of_json(file),
        Format::Text => greatest(file.split(b'\n').map(|line| Ok(of_line(&line?)))),
        // An empty file counts as text.
        Format::Bytes => Ok(Content::Words),
    }
}

fn greatest(parts: impl Iterator<Item = Result<Content>>) -> Result<Content> {
    let mut content = Content::Nothing;
    for part in parts {
        content = content.max(part?);
        if content == Content::Numbers {
            break;
        }
    }
    Ok(content)
}

fn of_array(mut array: impl Read, void_dtype: Option<VoidDtype>) -> Result<Content> {
    let header = Header::read(&mut array)?;
    let (count, element) = (header.count()?, header.element(void_dtype)?);
    let size = match header.dtype.num_bytes() {
        Some(size) if size > 0 && count > 0 => size as u64,
        // Pickled objects have no size.
        None if count > 0 => return Ok(Content::Words),
        _ => return Ok(Content::Nothing),
    };
    let (step, mut bytes) = (CHUNK.div_ceil(size), Vec::new());
    greatest((0..count).step_by(step as usize).map(|first| {
        let length = step.min(count - first) * size;
        bytes.clear();
        let read = array.by_ref().take(length).read_to_end(&mut bytes)?;
        ensure!(read as u64 == length, "it is cut short");
        Ok(match element {
            Some(element) => of_numbers(element, &mut bytes),
            None if header.is_void() => of_unknown_numbers(&header.dtype, &bytes),
            None => of_values(&header.dtype, &mut bytes),
        })
    }))
}

fn of_numbers(element: Element, bytes: &mut [u8]) -> Content {
    element.make_little_endian(bytes);
    if element.are_all_nan(bytes) { Content::Nans } else { Content::Numbers }
}

/// Equal raw bytes match without `void_dtype`, which must not let arrays of NaN through.
fn of_unknown_numbers(dtype: &DType, bytes: &[u8]) -> Content {
    let common = [VoidDtype::Bfloat16, VoidDtype::E4m3fn, VoidDtype::E4m3fnuz];
    let mut guesses = common.into_iter().filter_map(|guess| Element::of_void(dtype, guess));
    match guesses.any(|guess| of_numbers(guess, &mut bytes.to_vec()) == Content::Nans) {
        true => Content::LikelyNans,
        false => Content::Numbers,
    }
}

/// A run of strings, times or records, or one field of a record.
fn of_values(dtype: &DType, bytes: &mut [u8]) -> Content {
    if bytes.is_empty() {
        return Content::Nothing;
    } else if let Some(element) = Element::of(dtype) {
        return of_numbers(element, bytes);
    }
    match dtype {
        DType::Array(_, inner) => of_values(inner, bytes),
        DType::Record(fields) => {
            let (mut content, mut rest) = (Content::Nothing, bytes);
            for field in fields.iter().cycle() {
                let Some((own, after)) =
                    field.dtype.num_bytes().and_then(|size| rest.split_at_mut_checked(size))
                else {
                    break;
                };
                // A field without a name is padding.
                if !field.name.is_empty() {
                    content = content.max(of_values(&field.dtype, own));
                }
                if after.is_empty() {
                    break;
                }
                rest = after;
            }
            content
        }
        DType::Plain(plain) if matches!(plain.type_char(), TypeChar::DateTime | TypeChar::TimeDelta) => {
            let is_big = plain.endianness() == Endianness::Big;
            let not_a_time = if is_big { i64::MIN.to_be_bytes() } else { i64::MIN.to_le_bytes() };
            if bytes.chunks(8).all(|one| one == not_a_time) { Content::Nans } else { Content::Numbers }
        }
        DType::Plain(plain) if plain.type_char() == TypeChar::RawData => of_unknown_numbers(dtype, bytes),
        DType::Plain(_) if bytes.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace()) => {
            Content::Nothing
        }
        DType::Plain(_) => Content::Words,
    }
}

/// A line with no more than a program prints for empty lists and dicts, keys included.
static BLANK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:[\s\u{feff}\[\]{}(),"']|null|None|(?:"[^"]*"|'[^']*')\s*:)*$"#)
        .expect("a valid pattern")
});

fn of_line(line: &[u8]) -> Content {
    let is_nan = |number: &[u8]| number.last_chunk::<3>().is_some_and(|end| end.eq_ignore_ascii_case(b"nan"));
    let mut numbers = NUMBER.find_iter(line).peekable();
    if numbers.peek().is_none() {
        return if BLANK.is_match(line) { Content::Nothing } else { Content::Words };
    }
    if numbers.all(|number| is_nan(number.as_bytes())) { Content::Nans } else { Content::Numbers }
}

/// Goes by tokens, since equal files match without being parsed, and may be too large for that.
fn of_json(file: impl BufRead) -> Result<Content> {
    let (mut content, mut token) = (Content::Nothing, Vec::new());
    let (mut in_string, mut is_escaped) = (false, false);
    for byte in file.bytes() {
        match byte? {
            b'"' if !is_escaped => in_string = !in_string,
            byte if in_string => {
                is_escaped = byte == b'\\' && !is_escaped;
                token.push(byte);
            }
            // The token was a key.
            b':' => token.clear(),
            b',' | b'[' | b']' | b'{' | b'}' => {
                content = content.max(of_json_value(&std::mem::take(&mut token)))
            }
            // The I is that of Infinity.
            b'0'..=b'9' | b'I' => return Ok(Content::Numbers),
            byte => token.push(byte),
        }
    }
    Ok(content.max(of_json_value(&token)))
}

/// A string without its quotes, or a bare word. Some writers put NaN in quotes.
fn of_json_value(token: &[u8]) -> Content {
    match token.strip_prefix("\u{feff}".as_bytes()).unwrap_or(token).trim_ascii() {
        b"" | b"null" => Content::Nothing,
        b"NaN" | b"nan" | b"-nan" => Content::Nans,
        _ => Content::Words,
    }
}
