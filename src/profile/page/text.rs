//! Text and quantities as the page shows them.

use std::time::Duration;

/// `text` as HTML that shows just that text.
pub fn escaped(text: &str) -> String {
    [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")]
        .iter()
        .fold(text.to_owned(), |text, (special, entity)| text.replace(special, entity))
}

/// Three significant digits, in the largest of `units` that fits. Each is 1,000 of the one before.
fn scaled(mut amount: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while amount >= 999.5 && unit + 1 < units.len() {
        (amount, unit) = (amount / 1e3, unit + 1);
    }
    let decimals = match amount {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{amount:.decimals$} {}", units[unit])
}

pub fn bytes(bytes: usize) -> String {
    scaled(bytes as f64, &["B", "kB", "MB", "GB", "TB", "PB"])
}

pub fn time(time: Duration) -> String {
    scaled(time.as_nanos() as f64, &["ns", "µs", "ms", "s"])
}

/// A cell with a bar that is `fraction` of its width, and that as a percentage.
pub fn share(fraction: f64) -> String {
    let (percent, width) = (100.0 * fraction, 100.0 * fraction.min(1.0));
    format!(r#"<span class="bar"><i style="width:{width:.1}%"></i></span>{percent:.0}%"#)
}
