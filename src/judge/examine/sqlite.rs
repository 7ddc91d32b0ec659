//! Holds a SQLite database against rules in the format of ROCm's profiler tests.

use std::cmp::Ordering;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::file;

#[derive(Deserialize)]
struct Rules {
    required_tables: Vec<TableRule>,
}

#[derive(Deserialize)]
struct TableRule {
    name: Option<String>,
    name_prefix: Option<String>,
    #[serde(default)]
    required_columns: Vec<String>,
    min_rows: Option<i64>,
    #[serde(default)]
    validation_queries: Vec<Query>,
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

pub fn objections(database: &Path, rules_files: &[String]) -> Result<Vec<String>> {
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // An attached database would be open to writing.
    connection.pragma_update(None, "query_only", true)?;
    let tables = texts(
        &connection,
        "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY name",
        [],
    )?;
    let mut objections = Vec::new();
    for path in rules_files {
        let rules: Rules = file::read_json(Path::new(path))?;
        ensure!(!rules.required_tables.is_empty(), "{path} has no rule");
        for rule in &rules.required_tables {
            let (wanted, matching): (_, Vec<&String>) = match (&rule.name, &rule.name_prefix) {
                (Some(name), _) => (name.clone(), tables.iter().filter(|table| *table == name).collect()),
                (None, Some(prefix)) => {
                    (format!("{prefix}*"), tables.iter().filter(|table| table.starts_with(prefix)).collect())
                }
                (None, None) => bail!("{path}: a rule needs \"name\" or \"name_prefix\""),
            };
            objections.extend(matching.is_empty().then(|| format!("there is no table {wanted}")));
            for table in matching {
                let found =
                    of_table(&connection, table, rule).unwrap_or_else(|error| vec![format!("{error:#}")]);
                objections.extend(found.iter().map(|objection| format!("table {table}: {objection}")));
            }
        }
    }
    Ok(objections)
}

fn texts(connection: &Connection, query: &str, parameters: impl rusqlite::Params) -> Result<Vec<String>> {
    Ok(connection.prepare(query)?.query_map(parameters, |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn of_table(connection: &Connection, table: &str, rule: &TableRule) -> Result<Vec<String>> {
    let columns = texts(connection, "SELECT name FROM pragma_table_info(?)", [table])?;
    let missing = rule.required_columns.iter().filter(|column| !columns.contains(column));
    let mut objections: Vec<String> = missing.map(|column| format!("it has no column {column}")).collect();
    // The name comes from the database, which the test wrote.
    let quoted = format!("\"{}\"", table.replace('"', "\"\""));
    let rows: i64 = connection.query_row(&format!("SELECT COUNT(*) FROM {quoted}"), [], |row| row.get(0))?;
    let fewest = rule.min_rows.unwrap_or(1);
    objections.extend((rows < fewest).then(|| format!("it has {rows} rows, and needs {fewest}")));
    let is_plain = table.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    for query in &rule.validation_queries {
        let Query { description, error_message, expected_result, comparison, .. } = query;
        match value_of(
            connection,
            &query.query.replace("{table_name}", if is_plain { table } else { &quoted }),
        ) {
            Ok(value) if comparison.holds(&value, expected_result) => {}
            Ok(value) => {
                let wanted = format!("{} {expected_result}", comparison.sign());
                objections.push(format!("{description}: {error_message} (got {value}, wanted {wanted})"));
            }
            Err(error) => objections.push(format!("{description}: {error}")),
        }
    }
    Ok(objections)
}

/// The first row's `count` column, or else its first.
fn value_of(connection: &Connection, query: &str) -> Result<Json> {
    let mut statement = connection.prepare(query)?;
    let column = statement.column_index("count").unwrap_or(0);
    let mut rows = statement.query([])?;
    Ok(match rows.next()?.context("the query gives no row")?.get(column)? {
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
            Comparison::NotEquals => order != Some(Ordering::Equal),
            Comparison::GreaterThan => order.is_some_and(Ordering::is_gt),
            Comparison::LessThan => order.is_some_and(Ordering::is_lt),
            Comparison::GreaterThanOrEqual => order.is_some_and(Ordering::is_ge),
            Comparison::LessThanOrEqual => order.is_some_and(Ordering::is_le),
        }
    }
}
