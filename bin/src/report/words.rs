//! Numbers as people read them.

use bytesize::ByteSize;

/// With commas up to a million, and to three digits from there.
pub fn count(number: f64) -> String {
    let scales = [(1e12, "trillion"), (1e9, "billion"), (1e6, "million")];
    if let Some((scale, name)) = scales.into_iter().find(|&(scale, _)| number >= scale) {
        return format!("{} {name}", three_digits(number / scale));
    }
    match number.round() as u64 {
        whole @ ..1000 => whole.to_string(),
        whole => format!("{},{:03}", whole / 1000, whole % 1000),
    }
}

pub fn many(number: f64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1.0 { "" } else { "s" })
}

pub fn bytes(number: f64) -> String {
    ByteSize(number as u64).to_string()
}

pub fn time(seconds: f64) -> String {
    let units = [
        (7200.0, 3600.0, "h"),
        (120.0, 60.0, "min"),
        (1.0, 1.0, "s"),
        (1e-3, 1e-3, "ms"),
        (1e-6, 1e-6, "µs"),
    ];
    match units.into_iter().find(|&(from, ..)| seconds >= from) {
        Some((_, scale, unit)) => format!("{} {unit}", three_digits(seconds / scale)),
        None if seconds > 0.0 => format!("{:.0} ns", seconds * 1e9),
        None => "0 s".into(),
    }
}

/// From 0 to 1, whatever the report holds.
pub fn share(part: f64, whole: f64) -> f64 {
    let ratio = part / whole;
    if ratio > 0.0 && whole > 0.0 { ratio.min(1.0) } else { 0.0 }
}

/// Never rounded to none or all.
pub fn percent(part: f64, whole: f64) -> String {
    match 100.0 * share(part, whole) {
        percent if percent > 0.0 && percent < 0.1 => "<0.1%".into(),
        percent if percent > 0.0 && percent < 10.0 => format!("{percent:.1}%"),
        percent if percent > 99.0 && percent < 100.0 => ">99%".into(),
        percent => format!("{percent:.0}%"),
    }
}

/// Such as `0-3, 8`.
pub fn ranks(ranks: &[u32]) -> String {
    list(formats::report::runs(ranks).split(',').map(String::from), 8)
}

/// The first few, and how many more there are.
pub fn list(mut items: impl Iterator<Item = String>, most: usize) -> String {
    let shown = items.by_ref().take(most).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {} more", count(more as f64)),
    }
}

pub fn clipped(text: &str, letters: usize) -> String {
    text.char_indices().nth(letters).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn three_digits(number: f64) -> String {
    format!("{number:.*}", usize::from(number < 100.0) + usize::from(number < 10.0))
}
