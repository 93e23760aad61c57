//! Counters as lines for stderr.

use bytesize::ByteSize;

use super::format::{Counters, Report};

fn joined(items: impl IntoIterator<Item = String>, between: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(between)
}

/// All of one rank's, as `name=value` pairs.
pub fn in_full(counters: &Counters) -> Vec<String> {
    let routes = counters.routes.named().map(|(name, count)| format!("{name}={count}"));
    let events = counters.events.iter().map(|(name, count)| format!("{name}={count}"));
    let bytes = counters.route_bytes.named().map(|(name, bytes)| format!("{name}={bytes}"));
    let seconds = counters.route_seconds.named().map(|(name, seconds)| format!("{name}={seconds:.6}"));
    let calls = (counters.calls.iter())
        .map(|(name, call)| format!("{name}={}/{}/{:.6}", call.made, call.handled, call.seconds));
    let left = counters.left_to_library.iter().map(|(why, count)| format!("{why}={count}"));
    vec![
        format!("counters: {}", joined(routes.into_iter().chain(events), " ")),
        format!("bytes: {}", joined(bytes, " ")),
        format!("seconds: {}", joined(seconds, " ")),
        format!("calls (made/handled/seconds): {}", joined(calls, " ")),
        format!("left to the library: {}", joined(left, " ")),
    ]
}

/// The job in one line.
pub fn summary(Report { total, ranks, .. }: &Report) -> String {
    let routes = total.routes.named().into_iter().zip(total.route_bytes.named());
    let used = routes.filter(|((_, count), _)| *count > 0);
    let moved =
        joined(used.map(|((name, count), (_, bytes))| format!("{count} {name} ({})", ByteSize(bytes))), ", ");
    let seconds: f64 = total.route_seconds.named().iter().map(|(_, seconds)| seconds).sum();
    let launches = total.events.get("kernel_launches").unwrap_or(&0);
    let mut line = format!("summary of {} rank{}: ", ranks.len(), if ranks.len() == 1 { "" } else { "s" });
    line += &match moved.is_empty() {
        true => "no buffer was ours to move".to_owned(),
        false => format!("moved {moved} in {seconds:.3} s and {launches} kernel launches"),
    };
    if let Some((why, most)) = total.left_to_library.iter().max_by_key(|(_, count)| **count) {
        let all: u64 = total.left_to_library.values().sum();
        line += &format!("; left {all} calls to the library, {most} of them for {why}");
    }
    line
}
