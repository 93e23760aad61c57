//! Checks our declarations against `cuda.h` and `tempi_descriptor.h`, by having a C compiler assert them.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use super::driver::{CONSTANTS, Driver};
use super::inventory::Inventory;
use super::owned::ApplicationCalls;
use headers::{ROOT, run_c, succeed};
use layout::descriptor::*;

/// The C type of an argument of `call`, from its Rust spelling.
fn c_type(call: &str, rust: &str) -> String {
    match (call, rust.trim()) {
        ("cuPointerGetAttributes", "*const c_uint") => "CUpointer_attribute *".to_owned(),
        ("cuDeviceGetAttribute", "c_uint") => "CUdevice_attribute".to_owned(),
        ("cuThreadExchangeStreamCaptureMode", "c_uint") => "CUstreamCaptureMode".to_owned(),
        (_, "Status") => "CUresult".to_owned(),
        (_, "DevicePointer") => "CUdeviceptr".to_owned(),
        (_, "usize") => "size_t".to_owned(),
        (_, "c_uint") => "unsigned".to_owned(),
        (_, rust) => match (rust.strip_prefix("*mut"), rust.strip_prefix("*const")) {
            (Some(pointee), _) => format!("{} *", c_type(call, pointee)),
            (_, Some(pointee)) => format!("{} const *", c_type(call, pointee)),
            _ => rust.trim_start_matches("c_").to_owned(),
        },
    }
}

fn assert_in_c(compiler: &str, header: &str, claims: impl IntoIterator<Item = String>) {
    let mut source = format!("#include <stddef.h>\n#include <{header}>\nint main(void) {{}}\n");
    claims.into_iter().for_each(|claim| writeln!(source, "_Static_assert({claim}, \"{claim}\");").unwrap());
    run_c(compiler, &source);
}

#[test]
fn driver_calls_and_constants_are_those_of_cuda_h() {
    succeed(Command::new("scripts/regenerate-ptx").arg("--tools-only"));
    let constants = CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let calls = [Driver::SIGNATURES, Inventory::SIGNATURES, ApplicationCalls::SIGNATURES]
        .into_iter()
        .flatten()
        .map(|(call, arguments)| {
            let arguments: Vec<_> = arguments.iter().map(|rust| c_type(call, rust)).collect();
            let arguments = if arguments.is_empty() { vec!["void".into()] } else { arguments };
            // A macro of this name would mean that there is a newer version of the call.
            let renamed = format!("(sizeof NAME({call}) != {})", call.len() + 1);
            format!(
                "!{renamed} && __builtin_types_compatible_p(typeof({call}), CUresult({}))",
                arguments.join(", ")
            )
        });
    let handles = ["CUcontext", "CUstream", "CUevent", "CUmodule", "CUfunction", "CUdeviceptr"];
    let sizes = handles.map(|handle| format!("sizeof({handle}) == 8"));
    let compiler =
        format!("cc -I{ROOT}/target/cuda/nvidia/cuda_runtime/include -DQUOTE(x)=#x -DNAME(x)=QUOTE(x)");
    assert_in_c(
        &compiler,
        "cuda.h",
        constants
            .chain(calls)
            .chain(sizes)
            .chain(["sizeof(CUuuid) == 16 && sizeof(CUipcMemHandle) == 64".to_owned()]),
    );
}

#[test]
fn descriptors_are_those_of_the_kernels() {
    macro_rules! claims {
        ($($constant:ident),*; $($type:ident { $($field:ident),* })*) => {[
            $(format!("TEMPI_{} == {}", stringify!($constant), $constant),)*
            $(
                format!("sizeof(Tempi{}) == {}", stringify!($type), size_of::<$type>()),
                $(format!("offsetof(Tempi{}, {}) == {}", stringify!($type), stringify!($field), offset_of!($type, $field)),)*
            )*
            format!("sizeof(TempiSingle) == {}", 8 * SINGLE_WORDS),
        ]};
    }
    let claims = claims! {
        THREADS, MAX_ROUNDS, TILE, SINGLE_LEVELS, BATCH_WORDS, STRIDED, MAPPED, RAGGED, NESTED, WORDS,
        GATHER_TILES, SCATTER_TILES, RUNS;
        Level { size, magic, step, kind, shift }
        Entry { position, offset }
        Child { levels, depth }
        Side { address, table, skip }
        Job { from, to, bytes, grain, mode, width, general, from_depth, to_depth }
        Slot { first_block, word }
    };
    assert_in_c(&format!("cc -I{ROOT}/include"), "tempi_descriptor.h", claims);
}
