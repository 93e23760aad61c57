use super::super::series::tests::{curve, grid};
use super::*;
use formats::profile::format::{Direct, Rivals};

const SMALL: Shape = Shape { bytes: 1 << 10, block: 8 };
const LARGE: Shape = Shape { bytes: 1 << 20, block: 8 };

fn with(profile: Profile) -> Costs {
    Costs { profile, spans_nodes: false }
}

fn flat(microseconds: f64) -> Grid {
    grid(|_, _| microseconds * US)
}

#[test]
fn built_in_figures_send_small_messages_through_the_host_and_keep_large_ones_on_the_device() {
    let costs = Costs::default();
    assert!(!costs.device_beats_host(SMALL, false, true) && costs.device_beats_host(LARGE, false, true));
    assert!(costs.one_shot_beats_staged(LARGE) && !costs.one_shot_beats_staged(Shape { block: 1, ..LARGE }));
    assert_eq!([SMALL, LARGE].map(|shape| costs.offer(shape, true, true)), [Offer::InPlace; 2]);
    assert_eq!(
        [SMALL, LARGE].map(|shape| costs.offer(shape, false, true)),
        [Offer::InPlace, Offer::PackedFirst]
    );
    assert_eq!((costs.engine_packs(LARGE), costs.engine_sends(LARGE)), (None, None));
}

#[test]
fn one_table_is_enough_to_change_a_choice_and_changes_no_other() {
    let slow_link = with(Profile { device_on_node: curve(24, |_| 1e-2), ..Profile::default() });
    assert!(
        !slow_link.device_beats_host(LARGE, false, true) && slow_link.device_beats_host(LARGE, false, false)
    );
    let slow_reads = Profile { unpack_one_shot: flat(100.0), ..Profile::default() };
    assert!(!with(slow_reads.clone()).one_shot_beats_staged(SMALL));
    for slower in [
        Profile { host_to_device: curve(24, |_| 200.0 * US), ..slow_reads.clone() },
        Profile { pack_device: flat(200.0), ..slow_reads.clone() },
        Profile { unpack_staged: flat(200.0), ..slow_reads.clone() },
        Profile { kernel_launch: 200.0 * US, ..slow_reads },
    ] {
        assert!(with(slower).one_shot_beats_staged(SMALL));
    }
}

#[test]
fn the_direct_route_is_weighed_against_what_an_ordinary_one_took_beside_it() {
    let offer = |times: [f64; 3]| {
        let [in_place, packed_first, one_shot] = times.map(flat);
        let direct_same_gpu = Direct { in_place, packed_first, one_shot, ..Direct::default() };
        let costs = with(Profile { direct_same_gpu, ..Profile::default() });
        assert_eq!(costs.offer(SMALL, false, false), Offer::InPlace);
        costs.offer(SMALL, true, false)
    };
    assert_eq!(offer([150.0, 300.0, 300.0]), Offer::InPlace);
    assert_eq!(offer([150.0, 100.0, 300.0]), Offer::PackedFirst);
    assert_eq!(offer([150.0, 300.0, 20.0]), Offer::Nothing);
}

#[test]
fn packing_on_the_cpu_is_judged_only_near_what_was_measured() {
    let (engine, library) = (grid(|bytes, _| bytes * 0.05), grid(|bytes, block| bytes / block));
    let costs =
        with(Profile { cpu_packing: Rivals { engine, library, ..Rivals::default() }, ..Profile::default() });
    let packs = |bytes, block| costs.engine_packs(Shape { bytes, block });
    assert_eq!([packs(4096, 19), packs(4096, 21), packs(16 << 20, 8)], [Some(true), Some(false), Some(true)]);
    assert_eq!([packs(4096, 512), packs(64 << 20, 8)], [None; 2]);
}

#[test]
fn a_host_message_is_judged_by_its_own_octave() {
    let rivals = |rows, engine: fn(usize) -> f64| MessageRivals {
        engine: Octaves((0..rows).map(|row| curve(9, |_| engine(row))).collect()),
        library: Octaves(vec![curve(9, |_| 2.0); rows]),
        ..MessageRivals::default()
    };
    let cpu_on_node = rivals(19, |row| if [6, 18].contains(&row) { 3.0 } else { 1.0 });
    let profile = Profile { cpu_on_node, cpu_off_node: rivals(9, |_| 4.0), ..Profile::default() };
    let sends = |bytes| with(profile.clone()).engine_sends(Shape { bytes, block: 8 });
    assert_eq!([16, 4095, 8192, 16 << 20].map(sends), [Some(true); 4]);
    assert_eq!([4096, 8191, 17 << 20, 64 << 20].map(sends), [Some(false); 4]);
    assert_eq!(sends(65 << 20), None);
    assert_eq!(Costs { profile, spans_nodes: true }.engine_sends(SMALL), Some(false));
}
