//! Collective calls.

use anyhow::{Result, ensure};

use crate::host;
use crate::job::Preload;
use crate::output::Output;
use crate::route::Route;
use crate::row::{Row, case};

const MATRIX: [&str; 13] = [
    "data_movement",
    "reductions",
    "in_place",
    "pair_types",
    "periodic_line",
    "periodic_grid",
    "grid_with_edges",
    "graph",
    "distributed_graph",
    "one_way_ring",
    "communicator_from_idup",
    "extension_names",
    "intercommunicator",
];

const BEHAVIOUR: [&str; 9] = [
    "large_offsets_are_narrowed",
    "ordered_after_the_default_stream",
    "many_outstanding_complete_in_any_order",
    "types_freed_while_pending",
    "communicator_freed_while_pending",
    "one_rank_holds_many_topologies",
    "attribute_callbacks_are_not_run",
    "wildcard_receives_match_nothing_of_ours",
    "persistent_calls_start_in_any_order",
];

const APPLICATIONS: [&str; 9] = [
    "one_subarray_a_peer",
    "transposes_five_constructors_deep",
    "blocks_in_several_allocations",
    "broadcast_of_every_shape",
    "broadcast_of_65000_structs",
    "training_step",
    "reductions_that_break_open_mpi",
    "user_operator_on_contiguous_memory",
    "no_current_context",
];

const MISTAKES: [&str; 7] = [
    "negative_count",
    "null_type",
    "uncommitted_type",
    "bad_root",
    "null_op",
    "op_that_does_not_fit_the_type",
    "neighbours_without_a_topology",
];

fn matrix(ranks: usize) -> impl Iterator<Item = Row> {
    let names = MATRIX.into_iter().filter(move |name| ranks > 1 || *name != "intercommunicator");
    names.map(move |name| case("collective_matrix", name).variant(&format!("on_{ranks}")).ranks(ranks))
}

fn behaviour(name: &'static str) -> Row {
    case("collective_behaviour", name).ranks(3)
}

fn application(name: &'static str) -> Row {
    case("collective_applications", name).ranks(3).threaded()
}

/// MPICH splits the four ranks into two nodes.
fn alltoallv(name: &'static str) -> Row {
    let row = case("alltoallv_methods", name).variant("alltoallv").ranks(4);
    let row = row.preloads(&[Preload::Tempi, Preload::Source("test/mpi/preload/wiretap.c")]).cuda_aware();
    row.env(&Route::Device.knob()).env("MPIR_CVAR_NUM_CLIQUES=2")
}

fn alltoallv_methods() -> Vec<Row> {
    vec![
        alltoallv("automatic"),
        alltoallv("library").env("TEMPI_NO_ALLTOALLV="),
        alltoallv("staged").env("TEMPI_ALLTOALLV_STAGED="),
        alltoallv("remote_first").env("TEMPI_ALLTOALLV_REMOTE_FIRST="),
        alltoallv("isir_staged").env("TEMPI_ALLTOALLV_ISIR_STAGED="),
        alltoallv("isir_remote_staged").env("TEMPI_ALLTOALLV_ISIR_REMOTE_STAGED="),
        (alltoallv("library").variant("by_rank_0_alone").env_on(0, "TEMPI_NO_ALLTOALLV="))
            .env_on(1, "TEMPI_ALLTOALLV_ISIR_STAGED=")
            .check(|output| said(output, &["ALLTOALLV", "rank 0"])),
    ]
}

/// One of the library's messages has all of `words`.
pub fn said(output: &Output, words: &[&str]) -> Result<()> {
    let named = output.messages().iter().any(|line| words.iter().all(|word| line.contains(word)));
    ensure!(named, "expected a message that names {words:?}");
    Ok(())
}

pub fn rows() -> Vec<Row> {
    let mut rows: Vec<_> = matrix(1).chain(matrix(3).map(Row::everywhere)).chain(matrix(4)).collect();
    rows.extend(matrix(3).map(|row| Route::Device.force(row)));
    if host::flag("TEST_ALL") {
        rows.extend(matrix(3).map(|row| Route::Staged.force(row)));
        rows.extend(
            matrix(4).map(|row| row.variant("cuda_aware").cuda_aware().env("MPIR_CVAR_NUM_CLIQUES=2")),
        );
    }
    rows.extend(BEHAVIOUR.map(|name| behaviour(name).everywhere()));
    // On the direct route, the count depends on when each peer arrives: see `direct`.
    rows.push(behaviour("one_launch_each_way").ordinary());
    rows.push(case("collective_behaviour", "thousands_of_topologies"));
    rows.extend(
        ["cuda_aware_library_keeps_contiguous_buffers", "ordered_after_the_default_stream"]
            .map(|name| behaviour(name).variant("cuda_aware").cuda_aware()),
    );
    rows.extend(APPLICATIONS.map(application));
    rows.extend(APPLICATIONS.map(|name| application(name).variant("cuda_aware").cuda_aware()));
    rows.push(application("training_step").variant("without_a_launcher").without_launcher());
    rows.extend(alltoallv_methods());
    rows.extend(
        MISTAKES.map(|name| case("collective_errors", name).ranks(1).env("TEMPI_OUTPUT_LEVEL=FATAL")),
    );
    rows.push(case("collective_errors", "truncated_pair"));
    rows.push(case("collective_errors", "refused_staging").ranks(1).check(|output| {
        let size = (1u64 << 47).to_string();
        ["MPI_Bcast:", "MPI_Ibcast:"].iter().try_for_each(|call| said(output, &[call, &size]))
    }));
    rows
}
