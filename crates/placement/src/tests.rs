use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lattice::Lattice;
use super::stencil::{Reach, Stencil};
use super::{Axis, Graph, Kahip, Method, Partitioner, Plan, bisection, plan, refine};

const METIS: Method = Method::Partition(Partitioner::Metis);

fn nodes_of(per_node: usize, ranks: usize) -> Vec<i32> {
    (0..ranks).map(|rank| (rank / per_node) as i32).collect()
}

/// The plan, after checking that it is a permutation and that its weights are those of the edges.
fn checked_plan(edges: &[(i32, i32, i32)], nodes: &[i32], method: &Method) -> Plan {
    let plan = plan(&Graph::new(nodes.len(), edges.iter().copied()), nodes, method);
    let mut processes = plan.processes.clone();
    processes.sort_unstable();
    assert!(processes.iter().copied().eq(0..nodes.len() as u32));
    let crossing = |processes: &[u32]| -> i64 {
        let node = |vertex: i32| processes.get(vertex as usize).map(|&process| nodes[process as usize]);
        let crosses = |edge: &&(i32, i32, i32)| node(edge.0).zip(node(edge.1)).is_some_and(|(a, b)| a != b);
        edges.iter().filter(crosses).map(|edge| i64::from(edge.2.max(0))).sum()
    };
    assert_eq!((plan.crossing_before, plan.crossing), (crossing(&processes), crossing(&plan.processes)));
    plan
}

fn stencils(lengths: &[usize]) -> impl Iterator<Item = Stencil> {
    let reaches = [Reach::Faces, Reach::Corners, Reach::Halo];
    reaches.into_iter().flat_map(|reach| [false, true].map(|periodic| Stencil::new(lengths, periodic, reach)))
}

#[test]
fn shuffled_stencils_come_within_a_tenth_of_the_best_boxes() {
    let grids: [(&[usize], &[usize]); 10] = [
        (&[4, 4], &[2, 4, 8]),
        (&[16, 16], &[4, 16, 64]),
        (&[18, 30], &[4, 6, 36]),
        (&[2, 2, 4], &[2, 4]),
        (&[3, 3, 6], &[2, 6, 9]),
        (&[4, 4, 4], &[4, 8, 16]),
        (&[6, 6, 6], &[4, 8, 27]),
        (&[2, 10, 10], &[4, 8]),
        (&[3, 8, 10], &[4, 12]),
        (&[10, 10, 10], &[8]),
    ];
    for (lengths, sizes) in grids {
        for (stencil, &size) in
            stencils(lengths).flat_map(|one| sizes.iter().map(move |size| (one.clone(), size)))
        {
            let found =
                checked_plan(&stencil.shuffled_edges(), &nodes_of(size, stencil.cells()), &METIS).crossing;
            let best = stencil.best_boxes(size).unwrap();
            assert!(found * 10 <= best * 11, "{stencil:?} on nodes of {size}: {found} against {best}");
        }
    }
}

#[test]
fn shuffled_grids_are_recognised() {
    for stencil in [&[9][..], &[5, 7], &[2, 6], &[3, 5, 6], &[5, 6, 7]].into_iter().flat_map(stencils) {
        let graph = Graph::new(stencil.cells(), stencil.shuffled_edges().into_iter());
        let sorted = |axes: &[Axis]| {
            let mut lengths: Vec<_> =
                axes.iter().map(|axis| (axis.length, axis.periodic && axis.length > 2)).collect();
            lengths.sort_unstable();
            lengths
        };
        let found = Lattice::recognise(&graph).map(|lattice| sorted(&lattice.axes));
        assert_eq!(found, Some(sorted(&stencil.axes)), "{stencil:?}");
    }
}

#[test]
fn cartesian_grids_get_the_best_boxes() {
    for (lengths, size) in [(&[12, 20][..], 12), (&[6, 10, 14], 8), (&[4, 1, 6, 4], 16), (&[2, 2, 12], 6)] {
        for stencil in stencils(lengths).filter(|stencil| stencil.reach == Reach::Faces) {
            let (nodes, boxes) = (nodes_of(size, stencil.cells()), Method::Boxes(stencil.axes.clone()));
            let found = checked_plan(&stencil.edges(), &nodes, &boxes).crossing;
            assert!(Some(found) <= stencil.best_boxes(size), "{stencil:?}");
        }
    }
}

/// A node's surface can't be less than a square's.
#[test]
fn unequal_nodes_get_compact_shares_of_a_grid() {
    let stencil = Stencil::new(&[37, 41], true, Reach::Faces);
    let sizes = [48, 32, 64, 25].into_iter().cycle();
    let nodes: Vec<_> = sizes
        .zip(0..)
        .flat_map(|(size, node)| std::iter::repeat_n(node, size))
        .take(stencil.cells())
        .collect();
    let least: f64 = nodes.chunk_by(|a, b| a == b).map(|node| 4.0 * (node.len() as f64).sqrt()).sum();
    let found = checked_plan(&stencil.edges(), &nodes, &Method::Boxes(stencil.axes.clone())).crossing;
    assert!(found as f64 <= 1.15 * least, "{found} against {least}");
}

/// Cliques of unequal sizes, which only their own nodes can hold whole.
#[test]
fn partitioners_fill_unequal_nodes_with_what_fits_them() {
    let kahip = installed_kahip();
    let nodes = [[0; 3].as_slice(), &[1; 9], &[2; 5], &[3; 20]].concat();
    let name = |vertex: usize| (vertex * 10 % nodes.len()) as i32;
    let pairs = (0..nodes.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
    let edges: Vec<_> =
        pairs.filter(|&(a, b)| nodes[a] == nodes[b]).map(|(a, b)| (name(a), name(b), 1)).collect();
    for partitioner in kahip.iter().map(Partitioner::Kahip).chain([Partitioner::Metis]) {
        assert_eq!(checked_plan(&edges, &nodes, &Method::Partition(partitioner)).crossing, 0);
    }
}

#[test]
fn refining_lowers_what_bisection_leaves() {
    let stencil = Stencil::new(&[6, 6, 6], true, Reach::Faces);
    let graph = Graph::new(stencil.cells(), stencil.shuffled_edges().into_iter());
    let rough = bisection::partition(&graph, &[8; 27], Partitioner::Metis);
    assert!(graph.crossing(&refine::refined(&graph, rough.clone())) < graph.crossing(&rough));
}

fn installed_kahip() -> Option<Kahip> {
    let path = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/kahip/lib/libkahip.so"));
    path.exists().then(|| Kahip::load(path).unwrap())
}

/// Nodes of any sizes with scattered processes, and edges that may be loops, repeated, huge or invalid.
fn jobs() -> impl Strategy<Value = (Vec<i32>, Vec<(i32, i32, i32)>)> {
    (1..60usize, 1..12).prop_flat_map(|(ranks, nodes)| {
        let (vertex, weight) = (-1..=ranks as i32, prop_oneof![-1..4, 0..1000, Just(i32::MAX)]);
        let edges = prop::collection::vec((vertex.clone(), vertex, weight), 0..5 * ranks);
        (prop::collection::vec(0..nodes, ranks), edges)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn plans_are_repeatable_and_move_ranks_only_to_gain((nodes, edges) in jobs()) {
        static KAHIP: std::sync::LazyLock<Option<Kahip>> = std::sync::LazyLock::new(installed_kahip);
        let partitioners = KAHIP.iter().map(Partitioner::Kahip).chain([Partitioner::Metis]);
        let width = (1..8).rfind(|width| nodes.len() % width == 0).unwrap();
        let grid = Stencil::new(&[width, nodes.len() / width], true, Reach::Faces).axes;
        for method in partitioners.map(Method::Partition).chain([Method::Boxes(grid)]) {
            let plan = checked_plan(&edges, &nodes, &method);
            prop_assert!(plan.crossing < plan.crossing_before || plan.processes.is_sorted());
            prop_assert_eq!(plan.processes, checked_plan(&edges, &nodes, &method).processes);
        }
    }
}
