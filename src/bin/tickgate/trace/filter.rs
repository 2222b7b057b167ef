//! `--where`: which lines the user wants to count as requests.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, ensure};

use super::{
    columns::{Column, Columns},
    format::Fields,
    pattern::Slot,
};
use crate::view::text::excerpt;

/// One `--where`, as the user gave it.
#[derive(Clone)]
pub(super) struct Condition {
    pub(super) column: String,
    pub(super) relation: Relation,
    /// An empty value also stands for a column that a line lacks.
    pub(super) value: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Relation {
    Is,
    IsNot,
}

impl FromStr for Condition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (left, value) = text
            .split_once('=')
            .context("it has no `=`: write COLUMN=VALUE, or COLUMN!=VALUE to leave lines out")?;
        let (column, relation) = match left.strip_suffix('!') {
            Some(column) => (column.trim(), Relation::IsNot),
            None => (left.trim(), Relation::Is),
        };
        ensure!(!column.is_empty(), "it names no column: write COLUMN=VALUE");
        Ok(Self { column: column.into(), relation, value: value.trim().into() })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.relation {
            Relation::Is => "=",
            Relation::IsNot => "!=",
        };
        write!(f, "--where {}{sign}{}", self.column, self.value)
    }
}

/// All the conditions on one column.
struct Test {
    column: Column,
    /// The column must have one of these values, if there are any.
    wanted: Vec<String>,
    /// The column must have none of these values.
    unwanted: Vec<String>,
}

/// The conditions, applied to the columns of one file. A line must pass the test of every column.
pub(super) struct Filter {
    tests: Vec<Test>,
}

impl Filter {
    pub(super) fn new(conditions: &[Condition], columns: &Columns) -> Result<Self> {
        let mut tests: Vec<Test> = Vec::new();
        for condition in conditions {
            let column = columns.find(&condition.column).with_context(|| condition.to_string())?;
            let is_same =
                |test: &Test| test.column.slot == column.slot && test.column.part == column.part;
            let index = tests.iter().position(is_same).unwrap_or(tests.len());
            if index == tests.len() {
                tests.push(Test { column, wanted: Vec::new(), unwanted: Vec::new() });
            }
            match condition.relation {
                Relation::Is => tests[index].wanted.push(condition.value.clone()),
                Relation::IsNot => tests[index].unwanted.push(condition.value.clone()),
            }
        }
        Ok(Self { tests })
    }

    /// Whether any condition looks at this field.
    pub(super) fn reads(&self, slot: Slot) -> bool {
        self.tests.iter().any(|test| test.column.slot == slot)
    }

    /// Whether the user has said which values of this field count.
    pub(super) fn selects_by(&self, slot: Slot) -> bool {
        self.tests.iter().any(|test| test.column.slot == slot && !test.wanted.is_empty())
    }

    /// Whether the user has left out the lines that lack this field.
    pub(super) fn requires(&self, slot: Slot) -> bool {
        let mut tests = self.tests.iter().filter(|test| test.column.slot == slot);
        tests.any(|test| test.unwanted.iter().any(String::is_empty))
    }

    /// Says why a line is left out, or returns `None` if the line is kept.
    #[inline]
    pub(super) fn objection(&self, fields: &Fields<'_>) -> Option<String> {
        self.tests.iter().find_map(|test| test.objection(fields))
    }
}

impl Test {
    fn objection(&self, fields: &Fields<'_>) -> Option<String> {
        let value = self.column.text_in(fields);
        let is_wanted = self.wanted.is_empty() || self.wanted.contains(&value);
        if is_wanted && !self.unwanted.contains(&value) {
            return None;
        }
        let name = excerpt(&self.column.name);
        if value.is_empty() {
            return Some(format!("its `{name}` is empty"));
        }
        Some(format!("its `{name}` is `{}`", excerpt(&value)))
    }
}
