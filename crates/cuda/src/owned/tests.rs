//! These need a driver: run them under `scripts/with-simulated-gpu`.

use super::{Error, Gpu, Ptx};
use crate::attributes::buffer_id;

#[test]
fn device_memory_keeps_its_bytes_until_it_is_dropped() {
    let gpu = Gpu::open(0).unwrap();
    let memory = gpu.holding(b"abcdef").unwrap();
    memory.upload(4, b"XY").unwrap();
    assert_eq!(memory.contents().unwrap(), b"abcdXY");
    let address = memory.address();
    let id = buffer_id(&gpu.driver, address).unwrap();
    drop(memory);
    assert_ne!(buffer_id(&gpu.driver, address).unwrap(), id);
}

#[test]
#[should_panic(expected = "outside the device memory")]
fn a_copy_past_the_end_is_refused() {
    let gpu = Gpu::open(0).unwrap();
    let _ = gpu.allocate(8).unwrap().download(5, &mut [0; 4]);
}

#[test]
fn a_missing_kernel_is_named() {
    let gpu = Gpu::open(0).unwrap();
    let found = gpu.kernel(&Ptx { name: "ours", text: include_str!("../kernels.ptx") }, "absent");
    assert!(matches!(found, Err(Error::NoKernel { file: "ours", name, .. }) if name == "absent"));
}
