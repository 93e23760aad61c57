//! The first screen: whether the library helped, and what to do next.

use maud::{Markup, html};

use super::advice;
use super::digest::{Digest, seconds_copying, seconds_in_calls};
use super::widgets::{prose, split};
use super::words::{bytes, clipped, count, many, percent, time};
use formats::report::format::Finding;

/// Of the job's time.
const NEGLIGIBLE: f64 = 0.02;
const OPEN_ADVICE: usize = 6;
const MOST_ADVICE: usize = 100;

pub fn verdict(job: &Digest) -> Markup {
    let (headline, detail) = judge(job);
    let (total, ranks) = (&job.report.total, job.ranks);
    let (in_calls, copying) = (seconds_in_calls(total) / ranks, seconds_copying(total) / ranks);
    let mut gpus = job.report.nodes.iter().flat_map(|node| &node.gpus);
    html! {
        section #verdict .card.idle[made_no_difference(job)] {
            h2 { (headline) }
            p { (prose(&detail)) }
            @if !made_no_difference(job) && in_calls < NEGLIGIBLE * job.report.seconds {
                p { "Its calls take " (percent(in_calls, job.report.seconds)) " of the run, so there is little left to gain." }
            }
            h3 { "Where a rank's time went, on average" }
            (split(&[
                ("first", "tempi-rs copying", copying),
                ("second", "waiting, and in the MPI library", in_calls - copying),
                ("rest", "in the program, and in calls that aren't wrapped", job.report.seconds - in_calls.max(copying)),
            ], time))
            @if in_calls > job.report.seconds {
                p { "Several threads were in calls at once, so their times add up to more than the run's." }
            }
            @if gpus.any(|gpu| gpu.name == "Simulated GPU") {
                p.caution { "This job ran on the simulated GPU driver, so its times mean nothing." }
            }
        }
    }
}

/// A report has no run without the library in it, so this claims no speed-up.
fn judge(job: &Digest) -> (String, String) {
    const COMPARE: &str = "To measure the gain, time the job again with `TEMPI_DISABLE=1`.";
    let calls = job.handled + job.left;
    let mut handled =
        format!("It handled {} of the {} that move data.", percent(job.handled, calls), many(calls, "call"));
    let why_left = job.reasons().first().map(|(_, meaning, calls)| {
        let (left, share) = (many(job.left, "call"), percent(*calls, job.left));
        format!("It left {left} to the library, {share} of them for this reason: {meaning}.")
    });
    if let Some(why) = why_left.as_ref().filter(|_| job.left > job.handled) {
        handled = format!("{handled} {why}");
    }
    let (gpu, host) = (bytes(job.gpu.bytes), bytes(job.host.bytes));
    if job.gpu.buffers > 0.0 {
        let launches = count(job.event("kernel_launches"));
        let work =
            format!("Its {} in GPU memory took {launches} kernel launches.", many(job.gpu.buffers, "buffer"));
        let (alone, next) =
            if job.report.cuda_aware { ("", COMPARE) } else { (" that this MPI can't take alone", "") };
        (format!("tempi-rs moved {gpu} of GPU data{alone}"), format!("{handled} {work} {next}"))
    } else if made_no_difference(job) && job.host.buffers > 0.0 {
        (
            "tempi-rs made little difference to this job".into(),
            format!("It packed only {host}, of host data. {handled}"),
        )
    } else if job.host.buffers > 0.0 {
        (format!("tempi-rs packed {host} of host data in the MPI's place"), format!("{handled} {COMPARE}"))
    } else {
        let why = why_left.unwrap_or("The job made no call that it could take over.".into());
        ("tempi-rs did not help this job".into(), why)
    }
}

/// Even if the MPI had packed the host data 20 times more slowly, the job would hardly have noticed.
fn made_no_difference(job: &Digest) -> bool {
    let copying = seconds_copying(&job.report.total) / job.ranks;
    job.gpu.buffers == 0.0 && (job.host.buffers == 0.0 || 20.0 * copying < NEGLIGIBLE * job.report.seconds)
}

pub fn next_steps(job: &Digest) -> Markup {
    let advice = advice::all(job);
    let shown = &advice[..advice.len().min(MOST_ADVICE)];
    let (open, folded) = shown.split_at(shown.len().min(OPEN_ADVICE));
    let items = |findings: &[Finding]| {
        html! { ul.advice { @for finding in findings {
            li.warning[finding.warning] data-kind=(finding.kind) {
                @if finding.warning { span.tag { "Warning" } " " }
                b { (prose(&clipped(&finding.text, 1000))) } " " (prose(&finding.fix))
            }
        } } }
    };
    html! {
        section #advice {
            h2 { "What to do next" }
            @if advice.is_empty() { p { "Nothing in this report calls for a change." } } @else { (items(open)) }
            @if !folded.is_empty() {
                details {
                    summary { (folded.len()) " more" }
                    (items(folded))
                    @if advice.len() > shown.len() { p.note { "The JSON has all of the job's findings." } }
                }
            }
        }
    }
}
