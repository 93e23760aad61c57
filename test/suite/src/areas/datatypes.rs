//! Types that are made anew, and handles that are reused.

use anyhow::ensure;

use crate::job::Preload;
use crate::language::Language;
use crate::row::{Row, case};

/// For a case that makes this many different types, each several times, and uses a few predefined ones.
fn decodes_each_once(types: u64, row: Row) -> Row {
    row.counters(move |output| {
        let decoded = output.counter(0, "types_decoded")?;
        ensure!((1..=types + 2).contains(&decoded), "{decoded} types were decoded, and {types} differ");
        Ok(())
    })
}

pub fn rows() -> Vec<Row> {
    let remade = |name| case("remade_types", name).ranks(1);
    let every_argument = || decodes_each_once(65, remade("every_argument_tells_types_apart"));
    let profiler = || Preload::Source("test/mpi/preload/profiler.c");
    let mut rows = vec![
        every_argument().everywhere(),
        every_argument().preloads(&[profiler(), Preload::Tempi]).variant("profiler_first"),
        every_argument().preloads(&[Preload::Tempi, profiler()]).variant("profiler_last"),
        remade("threads_remake_types").threaded(),
        remade("more_types_than_are_remembered"),
        remade("uncommitted_twin_is_refused").everywhere(),
        remade("parts_are_handed_out").everywhere(),
        remade("elements_that_we_never_see"),
        remade("large_count_constructors").everywhere(),
    ];
    // An unseen free changes how the process treats types from then on.
    let unseen = ["unseen_free_then_commit", "unseen_free_then_contents", "unseen_free_then_duplicate"];
    rows.extend(unseen.map(|name| remade(name).alone()));
    rows.extend(["mpif", "mpi", "f08"].map(|binding| {
        let row = case("main", "remade_types").written_in(Language::Fortran(binding)).variant(binding);
        decodes_each_once(2, row.ordinary())
    }));
    rows
}
