//! A document as one HTML page that loads nothing and runs nothing.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Chart, Document, Table, text::printable};

pub(crate) fn render(document: &Document) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (printable(&document.title)) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (printable(&document.title)) }
                @for note in &document.notes { p { (printable(note)) } }
                @for warning in &document.warnings { p.warning { (printable(warning)) } }
                @for section in &document.sections {
                    h2 { (printable(&section.heading)) }
                    @for each in &section.tables { (table(each)) }
                    ul { @for finding in &section.findings { li { (printable(finding)) } } }
                    div.charts { @for chart in &section.charts { (figure(chart)?) } }
                }
            }
        }
    };
    Ok(page.into_string())
}

fn table(table: &Table) -> Markup {
    html! {
        div.scroll { table {
            tr {
                @for (column, name) in table.header().enumerate() {
                    th.figure[table.is_figure(column)] { (name) }
                }
            }
            @for row in &table.rows {
                tr {
                    @for (column, cell) in row.iter().enumerate() {
                        td.figure[table.is_figure(column)] { (printable(cell)) }
                    }
                }
            }
        } }
    }
}

/// The title and the legend are HTML, so that the SVG holds only numbers and the axes' names.
fn figure(chart: &Chart) -> Result<Markup> {
    Ok(html! {
        figure {
            figcaption { (printable(&chart.title)) }
            (PreEscaped(chart.svg()?))
            div.legend {
                @for series in &chart.series {
                    span { i style=(series.ink.css()) {} (printable(&series.name)) }
                }
            }
        }
    })
}
