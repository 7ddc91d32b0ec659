//! What the phase letters of Chrome's events mean. Perfetto's legacy events have the same ones.

use anyhow::{Result, bail};

pub struct Phase {
    pub role: Role,
    pub nesting: Nesting,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Begin,
    End,
    /// A slice with a duration.
    Complete,
    Instant,
    Counter,
    /// Neither a slice nor a counter.
    Other,
}

/// What the events of one track have in common.
pub enum Nesting {
    Thread,
    IdAndCategory,
    IdAndName,
}

impl Phase {
    pub fn of(letter: &str) -> Result<Phase> {
        let role = match letter {
            "B" | "b" | "S" => Role::Begin,
            "E" | "e" | "F" => Role::End,
            "X" => Role::Complete,
            "i" | "I" | "R" | "n" | "T" | "p" => Role::Instant,
            "C" => Role::Counter,
            // Metadata, flows, objects, samples, memory dumps, clock syncs, contexts and linked ids.
            "M" | "s" | "t" | "f" | "N" | "O" | "D" | "P" | "V" | "v" | "c" | "(" | ")" | "=" => Role::Other,
            _ => bail!("rulegen cannot read the phase {letter:?}"),
        };
        let nesting = match letter {
            "b" | "e" | "n" => Nesting::IdAndCategory,
            "S" | "F" | "T" | "p" => Nesting::IdAndName,
            _ => Nesting::Thread,
        };
        Ok(Phase { role, nesting })
    }

    /// Protobuf traces hold the letter as a number.
    pub fn letter(code: i32) -> String {
        u8::try_from(code).map_or_else(|_| code.to_string(), |byte| char::from(byte).into())
    }
}
