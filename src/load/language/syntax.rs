//! Parses a file, and sends some of its expressions through hooks.
//!
//! The crate's syntax tree cannot be changed, except for its operators. So a hook's call is written
//! into the text, which is then parsed again. Lines keep their numbers, and [`original`] undoes it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use regex::Regex;
use starlark::codemap::{CodeMap, Span};
use starlark::syntax::ast::{Argument, AssignOp, AstExpr, AstStmt, BinOp, Clause, Expr, ForClause, Stmt};
use starlark::syntax::{AstModule, Dialect};
use starlark_syntax::lexer::{Lexer, Token};

use super::{capped, errors, methods, nesting};
use crate::limits::NESTING;

const DIALECT: Dialect =
    Dialect { enable_keyword_only_arguments: true, enable_load_reexport: false, ..Dialect::Standard };

pub const OPERATORS: [&str; 15] =
    ["|", "+", "-", "*", "/", "//", "%", "==", "!=", "<", "<=", ">", ">=", "in", "not in"];

pub fn operator_hook(sign: &str) -> String {
    format!("operator {sign}")
}

/// A piece of source as its author wrote it.
pub fn original(text: &str) -> Cow<'_, str> {
    static HOOK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"_rulegen_[a-z]+\(|,_rulegen_\)").expect("it is valid"));
    HOOK.replace_all(text, "")
}

/// The file with no hooks.
pub fn parse(name: &str, text: &str) -> Result<AstModule> {
    capped(name, || parse_text(name, text.to_owned()))
}

fn parse_text(name: &str, mut text: String) -> Result<AstModule> {
    if text.contains('\t') {
        // Bazel refuses a tab only in indentation, where the lexer's complaint starts before it.
        let complaints = lexer(&text).filter_map(|token| Some(range(token.err()?.into_error().span()?.span)));
        for at in complaints.map(|span| span.start).collect::<Vec<_>>() {
            let tabs = text.as_bytes()[at..].iter().take_while(|byte| **byte == b'\t').count();
            text.replace_range(at..at + tabs, &" ".repeat(tabs));
        }
    }
    if text.len() > NESTING
        && !name.starts_with("@rulegen//")
        && let Some(at) =
            nesting::too_deep(lexer(&text).map_while(|token| token.ok()).map(|(at, token, _)| (at, token)))
    {
        let line = text[..at].matches('\n').count() + 1;
        bail!(
            "{name}:{line}: brackets, blocks or operators are nested more deeply than the limit of {NESTING}"
        );
    }
    AstModule::parse(name, text, &DIALECT).map_err(errors::plain)
}

/// With `guarded`, the file is made safe for the symbols of missing repositories.
pub fn with_hooks(mut module: AstModule, guarded: bool) -> Result<AstModule> {
    let mut hooks = Hooks { guarded, wanted: Vec::new() };
    hooks.statement(module.statement());
    module.statement().visit_expr(|expression| hooks.expression(expression));
    if !hooks.wanted.is_empty() {
        let file = module.file_span(Span::default()).file;
        module =
            AstModule::parse(file.filename(), hooks.write(file.source()), &DIALECT).map_err(errors::plain)?;
    }
    let replaced = if guarded { &OPERATORS[..] } else { &OPERATORS[..1] };
    module.replace_binary_operators(
        &replaced.iter().map(|sign| ((*sign).to_owned(), operator_hook(sign))).collect(),
    );
    Ok(module)
}

/// Each statement at the top of a file, with as many line breaks before it as put it on its own line.
pub fn statements(module: &AstModule) -> Vec<String> {
    fn open<'a>(statement: &'a AstStmt, found: &mut Vec<&'a AstStmt>) {
        match &statement.node {
            Stmt::Statements(inner) => inner.iter().for_each(|statement| open(statement, found)),
            _ => found.push(statement),
        }
    }
    let (file, mut found) = (module.file_span(Span::default()).file, Vec::new());
    open(module.statement(), &mut found);
    let brackets = Brackets::of(file.source());
    let text = |statement: &AstStmt| {
        "\n".repeat(file.find_line(statement.span.begin()))
            + &file.source()[brackets.balance(range(statement.span))]
    };
    found.into_iter().map(text).collect()
}

/// The names that a piece of source mentions, other than those of fields and parameters.
pub fn names(module: &AstModule) -> Vec<String> {
    fn collect(expression: &AstExpr, found: &mut Vec<String>) {
        if let Expr::Identifier(name) = &expression.node {
            found.push(name.ident.clone());
        }
        expression.visit_expr(|inner| collect(inner, found));
    }
    let mut found = Vec::new();
    module.statement().visit_expr(|expression| collect(expression, &mut found));
    found
}

fn lexer(text: &str) -> Lexer<'_> {
    Lexer::new(text, &DIALECT, CodeMap::new(String::new(), text.to_owned()))
}

fn range(span: Span) -> Range<usize> {
    span.begin().get() as usize..span.end().get() as usize
}

/// The place of each round bracket, and whether it opens.
struct Brackets(Vec<(usize, bool)>);

impl Brackets {
    fn of(text: &str) -> Brackets {
        let round = |(at, token, _)| {
            matches!(token, Token::OpeningRound | Token::ClosingRound)
                .then(|| (at, token == Token::OpeningRound))
        };
        Brackets(lexer(text).flatten().filter_map(round).collect())
    }

    /// The span of `(a + b) * c` starts at `a`. This takes in the brackets that it cuts off.
    fn balance(&self, span: Range<usize>) -> Range<usize> {
        let [first, end] = [span.start, span.end].map(|place| self.0.partition_point(|(at, _)| *at < place));
        let (unopened, unclosed) =
            self.0[first..end].iter().fold((0, 0), |(unopened, unclosed), (_, opens)| match opens {
                true => (unopened, unclosed + 1),
                false if unclosed > 0 => (unopened, unclosed - 1),
                false => (unopened + 1, 0),
            });
        let start = if unopened > 0 { self.0[first - unopened].0 } else { span.start };
        start..if unclosed > 0 { self.0[end + unclosed - 1].0 + 1 } else { span.end }
    }
}

struct Hooks {
    guarded: bool,
    /// Outer ones stand before those inside them.
    wanted: Vec<(Range<usize>, &'static str)>,
}

impl Hooks {
    fn guard(&mut self, expression: &AstExpr, hook: &'static str) {
        // A tuple's span has no brackets, and its length is known.
        let is_known = matches!(expression.node, Expr::Literal(_))
            || (hook != "whole" && matches!(expression.node, Expr::Tuple(_)));
        if self.guarded && !is_known {
            match &expression.node {
                Expr::Tuple(items) => items.iter().for_each(|item| self.guard(item, hook)),
                _ => self.wanted.push((range(expression.span), hook)),
            }
        }
    }

    fn statement(&mut self, statement: &AstStmt) {
        match &statement.node {
            Stmt::If(condition, _) | Stmt::IfElse(condition, _) => self.guard(condition, "branch"),
            Stmt::For(each) => self.guard(&each.over, "loop"),
            Stmt::Expression(expression) => self.guard(expression, "drop"),
            Stmt::AssignModify(_, AssignOp::Add, _) => {}
            Stmt::AssignModify(_, AssignOp::Percent, value) => self.guard(value, "whole"),
            Stmt::AssignModify(_, _, value) => self.guard(value, "known"),
            _ => {}
        }
        statement.visit_stmt(|inner| self.statement(inner));
    }

    fn expression(&mut self, expression: &AstExpr) {
        match &expression.node {
            Expr::If(parts) => self.choice(expression, &parts.0, is_inert(&parts.1) && is_inert(&parts.2)),
            Expr::Op(left, BinOp::And | BinOp::Or, right) => self.choice(expression, left, is_inert(right)),
            Expr::Not(operand) => self.choice(expression, operand, true),
            Expr::Minus(operand) | Expr::Plus(operand) | Expr::BitNot(operand) => {
                self.guard(operand, "known")
            }
            Expr::ListComprehension(_, first, clauses) | Expr::DictComprehension(_, first, clauses) => {
                self.clauses(first, clauses)
            }
            Expr::Index(parts) => {
                self.guard(&parts.0, "indexed");
                self.guard(&parts.1, "whole");
            }
            Expr::Slice(sliced, start, end, step) => {
                self.guard(sliced, "indexed");
                [start, end, step].into_iter().flatten().for_each(|bound| self.guard(bound, "known"));
            }
            Expr::Call(function, arguments) => {
                let arguments: Vec<&Argument> =
                    arguments.args.iter().map(|argument| &argument.node).collect();
                if let Expr::Dot(receiver, method) = &function.node
                    && !matches!(receiver.node, Expr::Tuple(_))
                    && (self.guarded || is_bazels_only(method, &arguments))
                {
                    self.wanted.push((range(receiver.span), "receiver"));
                }
                for argument in arguments {
                    if let Argument::Args(more) | Argument::KwArgs(more) = argument {
                        self.guard(more, "loop");
                    }
                }
            }
            _ => {}
        }
        expression.visit_expr(|inner| self.expression(inner));
    }

    /// If neither outcome has an effect, an unknown condition only makes the result unknown.
    fn choice(&mut self, whole: &AstExpr, condition: &AstExpr, is_inert: bool) {
        if is_inert && !matches!(condition.node, Expr::Literal(_) | Expr::Tuple(_)) {
            self.guard(whole, "join");
            self.guard(condition, "fork");
        } else {
            self.guard(condition, "branch");
        }
    }

    fn clauses(&mut self, first: &ForClause, others: &[Clause]) {
        self.guard(&first.over, "loop");
        for clause in others {
            match clause {
                Clause::For(each) => self.guard(&each.over, "loop"),
                Clause::If(condition) => self.guard(condition, "branch"),
            }
        }
    }

    fn write(&self, text: &str) -> String {
        let brackets = Brackets::of(text);
        let mut edits = Vec::new();
        for (order, (span, hook)) in self.wanted.iter().enumerate() {
            let span = brackets.balance(span.clone());
            edits.push((span.start, 1, usize::MAX - span.end, order, format!("_rulegen_{hook}(")));
            edits.push((span.end, 0, 0, 0, ",_rulegen_)".to_owned()));
        }
        edits.sort();
        let (mut written, mut done) = (String::new(), 0);
        for (at, .., insert) in edits {
            // `if(x)` has no space to keep the two names apart.
            let touches = at > done && text[..at].ends_with(|c: char| c.is_ascii_alphanumeric());
            written.extend([
                &text[done..at],
                if touches && insert.starts_with('_') { " " } else { "" },
                &insert,
            ]);
            done = at;
        }
        written + &text[done..]
    }
}

/// Whether an expression calls nothing and chooses nothing.
fn is_inert(expression: &AstExpr) -> bool {
    let mut inert = matches!(
        expression.node,
        Expr::Literal(_)
            | Expr::Identifier(_)
            | Expr::List(_)
            | Expr::Dict(_)
            | Expr::Tuple(_)
            | Expr::Dot(..)
            | Expr::Op(_, BinOp::Add, _)
    );
    expression.visit_expr(|inner| inert &= is_inert(inner));
    inert
}

/// Whether a method may be called in a way that the crate refuses.
fn is_bazels_only(method: &str, arguments: &[&Argument]) -> bool {
    match arguments {
        [Argument::Positional(index)] => method == "pop" && !matches!(index.node, Expr::Literal(_)),
        _ => {
            !methods::parameters(method).is_empty()
                && arguments.iter().any(|argument| matches!(argument, Argument::Named(..)))
        }
    }
}
