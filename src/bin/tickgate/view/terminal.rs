//! A document as plain text.

use comfy_table::{CellAlignment, presets};

use super::{Document, Table, text::printable};

pub(crate) fn render(document: &Document) -> String {
    let mut lines = vec![printable(&document.title)];
    lines.extend(document.notes.iter().map(|note| printable(note)));
    for section in document.sections.iter().filter(|section| !section.is_for_page_only) {
        lines.push(format!("\n{}", printable(&section.heading)));
        lines.push(section.tables.iter().map(table).collect::<Vec<_>>().join("\n\n"));
        lines.extend(section.findings.iter().map(|finding| format!("  * {}", printable(finding))));
    }
    lines.join("\n")
}

fn table(table: &Table) -> String {
    let mut grid = comfy_table::Table::new();
    grid.load_preset(presets::NOTHING).set_header(table.header());
    grid.add_rows(table.rows.iter().map(|row| row.iter().map(|cell| printable(cell))));
    for (index, column) in grid.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        if table.is_figure(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    grid.trim_fmt()
}
