//! What the user says about how to read a trace.

use clap::Args;

use super::{date::DateOrder, filter::Condition, pattern::Pattern, time::TimeUnit};

/// A column is given by its name, or by its number from 1.
#[derive(Args, Clone)]
pub(crate) struct Options {
    /// Give each value of this column a limit of its own; in a log, try `client` or `forwarded`
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,

    /// The column with each request's cost, or a sum such as `in+out` [default: a cost of 1]
    #[arg(long, value_name = "COLUMN")]
    cost: Option<String>,

    /// The column with each request's time [default: found by its name or its values]
    #[arg(long, value_name = "COLUMN")]
    pub(super) time: Option<String>,

    /// Count only lines with this value; COLUMN!=VALUE leaves them out. Repeat it to allow several
    /// values of one column, or to test several columns
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    pub(super) conditions: Vec<Condition>,

    /// A log format of your own, written as for nginx: '$client [$time] "$request" $status'
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub(super) pattern: Option<Pattern>,

    /// The unit of times that are numbers [default: found by their size]
    #[arg(long, value_name = "UNIT")]
    pub(super) time_unit: Option<TimeUnit>,

    /// How to read 01/02/2024 [default: as other dates in the file show]
    #[arg(long, value_name = "ORDER")]
    pub(super) date_order: Option<DateOrder>,

    /// Count lines that cannot be read and go on, instead of stopping at the first
    #[arg(long)]
    pub(super) skip_bad_lines: bool,

    /// There is one trace for each.
    #[arg(skip)]
    pub(super) views: Vec<View>,
}

/// What one limit sees of each request: the columns of its key and its cost.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct View {
    pub(crate) key: Option<String>,
    pub(crate) cost: Option<String>,
}

impl Options {
    /// Asks for a trace, and returns its index. What `own` leaves open comes from the flags, and an empty
    /// name in it means no column.
    pub(crate) fn want(&mut self, own: &View) -> usize {
        let either = |own: &Option<String>, flag: &Option<String>| match own {
            Some(name) => Some(name.clone()).filter(|name| !name.is_empty()),
            None => flag.clone(),
        };
        let view = View { key: either(&own.key, &self.key), cost: either(&own.cost, &self.cost) };
        self.views.iter().position(|known| *known == view).unwrap_or_else(|| {
            self.views.push(view);
            self.views.len() - 1
        })
    }

    pub(super) fn names_a_column(&self) -> bool {
        self.time.is_some() || self.views.iter().any(|view| *view != View::default())
    }
}
