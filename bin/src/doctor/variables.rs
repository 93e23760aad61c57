//! The `TEMPI_` variables: their names and their values.

use super::check::Check;
use formats::{config, report};
use std::env;

const SUBJECT: &str = "variables";

pub fn examine() -> Vec<Check> {
    let known = config::names();
    let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    let mut names: Vec<_> = names.filter(|name| name.to_uppercase().starts_with("TEMPI_")).collect();
    names.sort();
    let mut checks = Vec::new();
    for name in names.iter().filter(|name| !known.contains(name)) {
        let likeness =
            |knob: &String| strsim::normalized_damerau_levenshtein(&name.to_uppercase()[6..], &knob[6..]);
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let text = format!("{name} is not a knob, so it has no effect");
        checks.push(match nearest.filter(|&knob| likeness(knob) >= 0.6) {
            Some(knob) => Check::problem(SUBJECT, text, format!("did you mean {knob}?")),
            // Module files set names such as TEMPI_ROOT.
            None => Check::note(SUBJECT, text, "if it was meant as one, see docs/knobs.md for their names"),
        });
    }
    let complaints = config::get().complaints.iter();
    checks.extend(complaints.map(|complaint| Check::problem(SUBJECT, complaint, "correct or unset it")));
    if config::get().disable {
        let text = "TEMPI_DISABLE is set, so every call goes straight to the MPI";
        checks.push(Check::problem(SUBJECT, text, "unset it: any value, even 0, turns tempi-rs off"));
    }

    let report = config::get().report.as_ref().and_then(|file| std::path::absolute(file).ok());
    if let Some((cause, file)) = report.and_then(|file| Some((report::file::check(&file).err()?, file))) {
        let text = format!("TEMPI_REPORT names {}, where no file can be written: {cause}", file.display());
        checks.push(Check::problem(SUBJECT, text, "name a file in a folder that exists"));
    }
    if checks.is_empty() {
        checks.push(Check::fine(
            SUBJECT,
            if names.is_empty() { "none is set".into() } else { names.join(", ") },
        ));
    }
    checks
}
