//! The tables and bars that the sections are made of.

use maud::{Markup, html};

use super::words::{count, percent, share};

/// Rows past these are folded away, and rows past `MOST_ROWS` only counted.
const OPEN_ROWS: usize = 10;
const MOST_ROWS: usize = 200;

/// Nothing, if it has no rows. Each row is its cells, and a heading that starts with `>` is over numbers.
pub fn table(headings: &[&str], mut rows: impl Iterator<Item = Markup>) -> Markup {
    let shown: Vec<_> = rows.by_ref().take(MOST_ROWS).collect();
    let (open, folded) = shown.split_at(if shown.len() > OPEN_ROWS + 2 { OPEN_ROWS } else { shown.len() });
    let part = |rows: &[Markup]| {
        html! {
            .scroll { table.wide[headings.len() == 5] {
                thead { tr { @for heading in headings {
                    th.number[heading.starts_with('>')] { (heading.trim_start_matches('>')) }
                } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    };
    let more = rows.count();
    html! {
        @if !open.is_empty() { (part(open)) }
        @if !folded.is_empty() {
            details {
                summary { (folded.len()) " more" }
                (part(folded))
                @if more > 0 { p.note { "The JSON has " (count(more as f64)) " others." } }
            }
        }
    }
}

pub fn number(text: String) -> Markup {
    html! { td.number { (text) } }
}

/// A cell with a number, underlined by its share of the whole.
pub fn measure(text: String, part: f64, whole: f64) -> Markup {
    html! { td.number.measure { (text) span style=(format!("width:{:.1}%", 100.0 * share(part, whole))) {} } }
}

/// One bar split into parts, each with a class for its colour and a label, and a key to them.
pub fn split(parts: &[(&str, &str, f64)], show: fn(f64) -> String) -> Markup {
    let parts: Vec<_> = parts.iter().filter(|part| part.2 > 0.0).collect();
    let whole: f64 = parts.iter().map(|part| part.2).sum();
    html! {
        .split aria-hidden="true" { @for (class, _, part) in &parts {
            span class=(class) style=(format!("width:{:.2}%", 100.0 * share(*part, whole))) {}
        } }
        ul.key { @for (class, label, part) in &parts {
            li { i class=(class) {} b { (percent(*part, whole)) } " " (label) " " span.note { (show(*part)) } }
        } }
    }
}

/// Text in which backticks mark code.
pub fn prose(text: &str) -> Markup {
    html! { @for (index, piece) in text.split('`').enumerate() {
        @if index % 2 == 1 { code { (piece) } } @else { (piece) }
    } }
}
