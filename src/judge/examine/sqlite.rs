//! Holds a SQLite database against rules in the format of ROCm's profiler tests.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use regex::{Captures, Regex};
use rusqlite::config::DbConfig;
use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::metrics::{Metrics, Support};
use crate::{file, limits, suggest};

#[derive(Deserialize)]
struct Rules {
    required_tables: Vec<TableRule>,
}

#[derive(Deserialize)]
pub struct TableRule {
    #[serde(skip)]
    file: String,
    name: Option<String>,
    name_prefix: Option<String>,
    #[serde(default)]
    required_columns: Vec<String>,
    min_rows: Option<serde_json::Number>,
    #[serde(default)]
    validation_queries: Vec<Query>,
    #[serde(flatten)]
    others: Map<String, Json>,
}

#[derive(Deserialize)]
struct Query {
    #[serde(default)]
    description: String,
    query: String,
    expected_result: Json,
    #[serde(default)]
    error_message: String,
    #[serde(default)]
    comparison: Comparison,
    /// A metric of AMD's GPUs. The query is skipped on a machine that lacks it.
    requires: Option<String>,
    #[serde(flatten)]
    others: Map<String, Json>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Comparison {
    #[default]
    Equals,
    NotEquals,
    GreaterThan,
    LessThan,
    GreaterThanOrEqual,
    LessThanOrEqual,
}

/// ROCm's files have more keys than these, so another is refused only if it looks like a slip.
const KEYS: [&str; 9] = [
    "name",
    "name_prefix",
    "required_columns",
    "min_rows",
    "validation_queries",
    "expected_result",
    "error_message",
    "comparison",
    "requires",
];

pub fn read_rules(paths: &[String]) -> Result<Vec<TableRule>> {
    let mut all = Vec::new();
    for path in paths {
        let Rules { required_tables } = file::read_json(Path::new(path))?;
        ensure!(!required_tables.is_empty(), "{path} has no rule");
        for rule in &required_tables {
            ensure!(
                rule.name.is_some() || rule.name_prefix.is_some(),
                "{path}: a rule needs \"name\" or \"name_prefix\""
            );
            let of_queries = rule.validation_queries.iter().flat_map(|query| query.others.keys());
            for key in rule.others.keys().chain(of_queries).filter(|key| !KEYS.contains(&key.as_str())) {
                let hint = suggest::hint(key, KEYS);
                ensure!(hint.is_empty(), "{path}: unknown key {key:?}{hint}");
            }
        }
        all.extend(required_tables.into_iter().map(|rule| TableRule { file: path.clone(), ..rule }));
    }
    Ok(all)
}

pub fn objections(database: &Path, rules: &[TableRule], metrics: &Metrics) -> Result<Vec<String>> {
    // Even read-only, SQLite makes files beside a database in WAL mode, unless it is called immutable.
    let is_whole =
        ["-wal", "-journal"].iter().all(|end| !Path::new(&format!("{}{end}", database.display())).exists());
    let name = percent_encode(database.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
    let mut connection = Connection::open_with_flags(format!("file:{name}?immutable={is_whole}"), flags)?;
    // An attached database would be open to writing.
    connection.pragma_update(None, "query_only", true)?;
    connection.pragma_update(None, "hard_heap_limit", limits::CHECK_MEMORY as i64)?;
    // The database's own views may have strings in double quotes. For the rules' queries, see `with_strict_names`.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, true)?;
    let tables = texts(
        &connection,
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name",
        [],
    )?;
    let mut objections = Vec::new();
    for rule in rules {
        let prefix = rule.name_prefix.as_deref().unwrap_or_default();
        let is_meant = |table: &&String| {
            rule.name.as_ref().map_or_else(|| table.starts_with(prefix), |name| name == *table)
        };
        if !tables.iter().any(|table| is_meant(&table)) {
            objections
                .push(format!("there is no table {}", rule.name.clone().unwrap_or(format!("{prefix}*"))));
        }
        for table in tables.iter().filter(is_meant) {
            let found = of_table(&mut connection, table, rule, metrics)
                .unwrap_or_else(|error| vec![format!("{error:#}")]);
            objections.extend(found.iter().map(|objection| format!("table {table}: {objection}")));
        }
    }
    let queries = || rules.iter().flat_map(|rule| &rule.validation_queries);
    let asks_more = |rule: &TableRule| {
        !rule.required_columns.is_empty() || (rule.min_rows.is_some() && rule.fewest_rows() > 0)
    };
    if queries().next().is_some()
        && queries().all(|query| query.is_skipped(metrics))
        && !rules.iter().any(asks_more)
    {
        let lacking: BTreeSet<&str> = queries().filter_map(|query| query.requires.as_deref()).collect();
        objections.push(format!(
            "nothing was checked: every query requires a metric that no GPU here has ({})",
            Vec::from_iter(lacking).join(", ")
        ));
    }
    Ok(objections)
}

impl TableRule {
    fn fewest_rows(&self) -> i64 {
        self.min_rows.as_ref().and_then(serde_json::Number::as_f64).map_or(1, |rows| rows.ceil() as i64)
    }
}

impl Query {
    fn is_skipped(&self, metrics: &Metrics) -> bool {
        self.requires.as_ref().is_some_and(|name| matches!(metrics.support(name), Support::Absent))
    }

    /// The end of an objection, if the query ran only because its requirement could not be looked up.
    fn doubt(&self, metrics: &Metrics) -> String {
        match self.requires.as_ref().map(|name| (name, metrics.support(name))) {
            Some((name, Support::Unknown(why))) => {
                format!(" (it requires {name:?}, and was not skipped because {why})")
            }
            _ => String::new(),
        }
    }
}

fn texts(connection: &Connection, query: &str, parameters: impl rusqlite::Params) -> Result<Vec<String>> {
    Ok(connection.prepare(query)?.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn of_table(
    connection: &mut Connection,
    table: &str,
    rule: &TableRule,
    metrics: &Metrics,
) -> Result<Vec<String>> {
    let columns = texts(connection, "SELECT name FROM pragma_table_info(?)", [table])?;
    let missing = rule.required_columns.iter().filter(|column| !columns.contains(column));
    let mut objections: Vec<String> = missing.map(|column| format!("it has no column {column}")).collect();
    // The name comes from the database, which the test wrote.
    let quoted = format!("\"{}\"", table.replace('"', "\"\""));
    let rows = value_of(connection, &format!("SELECT COUNT(*) FROM {quoted}"))?.as_i64().unwrap_or(0);
    let fewest = rule.fewest_rows();
    objections.extend((rows < fewest).then(|| format!("it has {rows} rows, and needs {fewest}")));
    let is_plain = table.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    for query in rule.validation_queries.iter().filter(|query| !query.is_skipped(metrics)) {
        let doubt = query.doubt(metrics);
        let Query { description, error_message, expected_result, comparison, .. } = query;
        let description = if description.is_empty() { "a query" } else { description };
        match value_of(
            connection,
            &query.query.replace("{table_name}", if is_plain { table } else { &quoted }),
        ) {
            Ok(value) if comparison.holds(&value, expected_result) => {}
            Ok(value) => {
                let wanted = format!("{} {expected_result}", comparison.sign());
                objections
                    .push(format!("{description}: {error_message} (got {value}, wanted {wanted}){doubt}"));
            }
            Err(error) => objections.push(format!("{description}, in {}: {error}{doubt}", rule.file)),
        }
    }
    Ok(objections)
}

/// SQLite reads a double-quoted name that is no column as a string, but never one in backticks.
/// Its switch for this would also break the views of the database.
fn with_strict_names(query: &str) -> Cow<'_, str> {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        let others = r"'[^']*'|`[^`]*`|\[[^\]]*\]|--[^\n]*|(?s:/\*.*?(?:\*/|$))";
        Regex::new(&format!(r#"{others}|"((?:[^"]|"")*)""#)).expect("a valid pattern")
    });
    QUOTED.replace_all(query, |found: &Captures| match found.get(1) {
        Some(name) => format!("`{}`", name.as_str().replace("\"\"", "\"").replace('`', "``")),
        None => found[0].to_owned(),
    })
}

/// After this many steps, SQLite asks whether to go on.
const STRIDE: u64 = 100_000;

/// The first row's `count` column, or else its first.
fn value_of(connection: &mut Connection, query: &str) -> Result<Json> {
    let mut left = limits::QUERY_STEPS / STRIDE;
    connection.progress_handler(
        STRIDE as i32,
        Some(move || {
            left = left.wrapping_sub(1);
            left == 0
        }),
    )?;
    let mut statement = connection.prepare(&with_strict_names(query)).map_err(|error| {
        let hint = if connection.prepare(query).is_ok() { "; a string needs single quotes" } else { "" };
        match error {
            // Its own text would show the query with the backticks.
            rusqlite::Error::SqlInputError { msg, .. } => anyhow!("{msg} in {query}{hint}"),
            error => anyhow!("{error}{hint}"),
        }
    })?;
    ensure!(statement.readonly(), "a query cannot write");
    let column = statement.column_index("count").unwrap_or(0);
    let mut rows = statement.query([])?;
    let row = rows.next();
    let is_cut_off =
        row.as_ref().is_err_and(|error| error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted));
    ensure!(!is_cut_off, "the query takes more than the limit of {} steps", limits::QUERY_STEPS);
    Ok(match row?.context("the query gives no row")?.get(column)? {
        Value::Null => Json::Null,
        Value::Integer(number) => number.into(),
        Value::Real(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Blob(bytes) => bytes.into(),
    })
}

impl Comparison {
    fn sign(self) -> &'static str {
        ["==", "!=", ">", "<", ">=", "<="][self as usize]
    }

    fn holds(self, value: &Json, expected: &Json) -> bool {
        let whole = |json: &Json| json.as_i64().or(json.as_bool().map(i64::from));
        let order = match (whole(value).zip(whole(expected)), value.as_f64().zip(expected.as_f64())) {
            (Some((a, b)), _) => Some(a.cmp(&b)),
            (None, Some((a, b))) => a.partial_cmp(&b),
            _ => value
                .as_str()
                .zip(expected.as_str())
                .map(|(a, b)| a.cmp(b))
                .or((value == expected).then_some(Ordering::Equal)),
        };
        match self {
            Comparison::Equals => order == Some(Ordering::Equal),
            Comparison::NotEquals => order != Some(Ordering::Equal) && !value.is_null(),
            Comparison::GreaterThan => order.is_some_and(Ordering::is_gt),
            Comparison::LessThan => order.is_some_and(Ordering::is_lt),
            Comparison::GreaterThanOrEqual => order.is_some_and(Ordering::is_ge),
            Comparison::LessThanOrEqual => order.is_some_and(Ordering::is_le),
        }
    }
}
