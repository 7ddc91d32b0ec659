//! Refuses source that is nested so deeply that parsing it would overflow the stack.
//!
//! Brackets alone do not tell: each `+`, `.` or `elif` of a chain is a level of the tree too.

use starlark_syntax::lexer::Token;

use crate::limits::NESTING;

/// What is known of the inside of one bracket or indented block.
#[derive(Default)]
struct Level {
    /// The operators of the item that is being read, and the depth of its deepest bracket.
    chain: usize,
    inner: usize,
    elifs: usize,
    /// Whether commas stand between the names of a `lambda` or a `for`, and so end no item.
    in_names: bool,
    deepest: usize,
}

/// The offset of the first token that lies too deep.
pub fn too_deep(tokens: impl Iterator<Item = (usize, Token)>) -> Option<usize> {
    let (mut outer, mut level) = (Vec::<Level>::new(), Level::default());
    for (at, token) in tokens {
        match token {
            Token::OpeningRound | Token::OpeningSquare | Token::OpeningCurly | Token::Indent => {
                outer.push(std::mem::take(&mut level));
            }
            Token::ClosingRound | Token::ClosingSquare | Token::ClosingCurly | Token::Dedent => {
                let inside = std::mem::replace(&mut level, outer.pop().unwrap_or_default()).deepest;
                if token == Token::Dedent {
                    level.deepest = level.deepest.max(level.elifs + inside + 1);
                } else {
                    (level.chain, level.inner) = (level.chain + 1, level.inner.max(inside));
                }
            }
            Token::Comma if level.in_names => {}
            Token::Comma | Token::Newline | Token::Semicolon => (level.chain, level.inner) = (0, 0),
            Token::If if level.chain == 0 => level.elifs = 0,
            Token::Elif => level.elifs += 1,
            Token::Lambda | Token::For => (level.chain, level.in_names) = (level.chain + 1, true),
            Token::Colon => level.in_names = false,
            Token::In => (level.chain, level.in_names) = (level.chain + 1, false),
            Token::Identifier(_) | Token::Int(_) | Token::Float(_) | Token::String(_) => {
                level.chain = level.chain.max(1)
            }
            Token::Comment(_) => {}
            _ => level.chain += 1,
        }
        level.deepest = level.deepest.max(level.elifs + level.chain + level.inner);
        if outer.len() + level.deepest > NESTING {
            return Some(at);
        }
    }
    None
}
