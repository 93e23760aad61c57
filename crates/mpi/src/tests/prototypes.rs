//! Checks the table, and the prototypes that wrappers rely on, against the declarations in each MPI's `mpi.h`.

use std::collections::BTreeMap;
use std::process::Command;

use super::compilers;
use crate::prototype::{Ending, Prototype};
use crate::table::ROWS;

/// A C parameter. Types that we treat alike have one name.
#[derive(Debug, PartialEq)]
struct Parameter {
    name: String,
    is_const: bool,
}

impl Parameter {
    fn parse(text: &str) -> Self {
        let mut words =
            text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
        let is_const = words.clone().any(|word| word == "const");
        let name = match words.find(|word| *word != "const").unwrap_or("...") {
            "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64",
            name if name.ends_with("_function") => "function",
            name => name.strip_prefix("MPI_").unwrap_or(name),
        };
        Self { name: name.to_owned() + &"*".repeat(text.matches(['*', '[']).count()), is_const }
    }

    /// Whether a row may give it this Rust type.
    fn takes(&self, rust: &str) -> bool {
        let rust: String = rust.split_whitespace().collect();
        let only_reads =
            matches!(rust.as_str(), "Ints" | "Datatypes" | "&CStr" | "&Status") || rust.starts_with("*const");
        self.name == c_name(&rust) && (self.is_const || !only_reads)
    }
}

fn c_name(rust: &str) -> String {
    let inside = |prefix: &str| rust.strip_prefix(prefix).map(|rest| c_name(rest.trim_end_matches('>')));
    if let Some(target) = ["*mut", "*const", "&mut", "&", "Out<"].into_iter().find_map(inside) {
        return target + "*";
    }
    let plain = match rust {
        "c_int" | "Rank" => "int",
        "c_char" | "CStr" => "char",
        "c_void" => "void",
        "Address" => "void*",
        "Function" => "function*",
        "Ints" => "int*",
        "Datatypes" => "Datatype*",
        "Requests" => "Request*",
        "Statuses" => "Status*",
        same => same,
    };
    inside("InArray<").unwrap_or(plain.to_owned())
}

/// The parameters of each call, by the name that follows `PMPI_` or `PMPIX_`.
fn declarations(mpicc: &str) -> BTreeMap<String, Vec<Parameter>> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("header.c");
    std::fs::write(&file, "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n").unwrap();
    let header = headers::succeed(Command::new(mpicc).args(["-E", "-P"]).arg(file));
    let declaration = |text: &str| {
        let (name, rest) = text.split_once('(')?;
        let parameters = rest.split_once(')')?.0.split(',').filter(|parameter| parameter.trim() != "void");
        Some((name.trim().to_owned(), parameters.map(Parameter::parse).collect()))
    };
    // The standard's name comes last, and so replaces an extension's.
    [" PMPIX_", " PMPI_"]
        .into_iter()
        .flat_map(|prefix| header.split(prefix).skip(1))
        .filter_map(declaration)
        .collect()
}

#[test]
fn rows_are_those_of_mpi_h() {
    let may_lack = |name: &str| {
        name.ends_with("_c")
            || name.starts_with("Request_get_status_")
            || matches!(name, "GPU_query_support" | "Op_c2f")
    };
    for mpicc in compilers() {
        let declared = declarations(&mpicc);
        for (name, _, types) in ROWS {
            let Some(theirs) = declared.get(*name) else {
                assert!(may_lack(name), "{mpicc} has no MPI_{name}");
                continue;
            };
            let same =
                theirs.len() == types.len() && theirs.iter().zip(*types).all(|(c, rust)| c.takes(rust));
            assert!(same, "{mpicc}: MPI_{name} takes {theirs:?}, not {types:?}");
        }
    }
}

#[test]
fn safe_rows_take_no_raw_pointer() {
    let is_raw =
        |rust: &&str| rust.starts_with('*') || ["Ints", "Datatypes", "Requests", "Function"].contains(rust);
    for (name, safety, types) in ROWS {
        assert!(*safety == "unsafe" || !types.iter().any(is_raw), "MPI_{name}");
    }
}

/// What its wrapper passes. `..` stands for words that it leaves as they came.
fn parameters(prototype: Prototype) -> Option<String> {
    const DATA: &str = "void* count Datatype";
    let last = |ending| match ending {
        Ending::Nothing => "",
        Ending::Status => "Status*",
        Ending::Request => "Request*",
    };
    let only_if = |present, text| if present { text } else { "" };
    Some(match prototype {
        Prototype::Other => return None,
        Prototype::Init => "int* char***".into(),
        Prototype::InitThread => "int* char*** int int*".into(),
        Prototype::Message(ending) => format!("{DATA} int int Comm {}", last(ending)),
        Prototype::Matched(ending) => format!("{DATA} Message* {}", last(ending)),
        Prototype::Exchange(ending) => format!("{DATA} int int {DATA} int int Comm {}", last(ending)),
        Prototype::Replace(ending) => format!("{DATA} int int int int Comm {}", last(ending)),
        Prototype::Probe { flag, message } => {
            format!("int int Comm {} {} Status*", only_if(flag, "int*"), only_if(message, "Message*"))
        }
        Prototype::Partitioned => "void* int i64 Datatype int int Comm Info Request*".into(),
        Prototype::Attach => ".. void* count".into(),
        Prototype::Wait => "Request* Status*".into(),
        Prototype::Test => "Request* int* Status*".into(),
        Prototype::GetStatus => "Request int* Status*".into(),
        Prototype::WaitAny | Prototype::TestAll => "int Request* int* Status*".into(),
        Prototype::TestAny | Prototype::TestSome => "int Request* int* int* Status*".into(),
        Prototype::WaitAll => "int Request* Status*".into(),
        Prototype::Cancel | Prototype::Free => "Request*".into(),
        Prototype::Pack { external: false } => format!("{DATA} void* count count* Comm"),
        Prototype::Unpack { external: false } => format!("void* count count* {DATA} Comm"),
        Prototype::Pack { external: true } => format!("char* {DATA} void* i64 i64*"),
        Prototype::Unpack { external: true } => format!("char* void* i64 i64* {DATA}"),
        Prototype::File(ending) => format!("File {DATA} {}", last(ending)),
        Prototype::FileAt(ending) => format!("File i64 {DATA} {}", last(ending)),
        Prototype::FileEnd => "File void* Status*".into(),
        Prototype::WholeTopology => "Comm int int* int* int Comm*".into(),
        Prototype::DistributedTopology => ".. int Comm*".into(),
    })
}

#[test]
fn prototypes_are_those_of_mpi_h() {
    for mpicc in compilers() {
        let mut checked = 0;
        for (name, theirs) in declarations(&mpicc) {
            let Some(ours) = parameters(Prototype::of(name.as_bytes())) else { continue };
            let ours = ours.replace("count", if name.ends_with("_c") { "i64" } else { "int" });
            let ours: Vec<_> = ours.split_whitespace().collect();
            let theirs: Vec<_> = theirs.iter().map(|parameter| parameter.name.as_str()).collect();
            let same =
                if let ["..", last @ ..] = &ours[..] { theirs.ends_with(last) } else { theirs == ours };
            assert!(same, "{mpicc}: MPI_{name} takes {theirs:?}, not {ours:?}");
            checked += 1;
        }
        assert!(checked >= 70, "{mpicc}: only {checked} calls have a prototype");
    }
}
