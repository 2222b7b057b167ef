//! What a command shows, described once for both the terminal and the page.
//!
//! Every string here may come from a trace. Each renderer makes it safe for its own medium.

mod axis;
mod chart;
pub(crate) mod page;
pub(crate) mod terminal;
pub(crate) mod text;

pub(crate) use self::{
    axis::Axis,
    chart::{Chart, Ink, Series},
};

pub(crate) struct Document {
    pub(crate) title: String,
    pub(crate) notes: Vec<String>,
    /// For the page. The terminal gets them on standard error.
    pub(crate) warnings: Vec<String>,
    pub(crate) sections: Vec<Section>,
}

#[derive(Default)]
pub(crate) struct Section {
    pub(crate) heading: String,
    pub(crate) tables: Vec<Table>,
    /// What the tables show, in sentences.
    pub(crate) findings: Vec<String>,
    pub(crate) charts: Vec<Chart>,
    pub(crate) is_for_page_only: bool,
}

/// Columns of text, then columns of figures, which are aligned to the right.
pub(crate) struct Table {
    pub(crate) labels: &'static [&'static str],
    pub(crate) figures: &'static [&'static str],
    pub(crate) rows: Vec<Vec<String>>,
}

impl Table {
    fn header(&self) -> impl Iterator<Item = &'static str> {
        self.labels.iter().chain(self.figures).copied()
    }

    fn is_figure(&self, column: usize) -> bool {
        column >= self.labels.len()
    }
}
