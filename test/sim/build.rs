//! Compiles every kernel source of the project for the host, with each of its accesses checked.

use regex_lite::Regex;
use std::path::{Path, PathBuf};
use std::{env, fs};

const KERNEL_SOURCES: [&str; 2] = ["../../crates/**/*.cu", "tests/*.cu"];
const HEADERS: &str = "../../include";

/// GCC then calls glue/checks.cpp before each access, and tells it the bounds of each static array.
const CHECKING_FLAGS: [&str; 5] = [
    "-fsanitize=kernel-address,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-globals=1",
    "--param=asan-stack=0",
    "-fno-sanitize-address-use-after-scope",
];

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcuda.so.1,-z,nodelete");
    // Watching crates/ would rebuild on every edit, so scripts/with-simulated-gpu changes this instead.
    println!("cargo::rerun-if-env-changed=SIMGPU_KERNEL_CHECKSUM");
    watch("glue".as_ref());
    watch(HEADERS.as_ref());

    let mut glue = compiler();
    let sources = KERNEL_SOURCES.iter().flat_map(|pattern| glob::glob(pattern).unwrap().flatten());
    for (index, source) in sources.filter(|source| source.with_extension("ptx").exists()).enumerate() {
        let unit = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join(format!("kernels{index}.cpp"));
        fs::write(&unit, translation_unit(&source)).unwrap();
        let mut kernels = compiler();
        kernels.file(unit).include(HEADERS).include(source.parent().unwrap()).flags(CHECKING_FLAGS);
        // A source that fails costs only the programs that use it: cuModuleGetFunction tells them.
        match kernels.flags(["-fno-strict-aliasing", "-Wno-unknown-pragmas"]).try_compile_intermediates() {
            Ok(objects) => drop(glue.objects(objects)),
            Err(_) => println!("cargo::warning={} does not compile for the host", source.display()),
        }
    }
    // Nothing refers to the kernels, which register themselves.
    glue.file("glue/checks.cpp").link_lib_modifier("+whole-archive").compile("kernels");
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn compiler() -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(true).cpp_link_stdlib(None).compiler("g++").std("c++17").opt_level(2).include("glue");
    build.flags(["-fvisibility=hidden", "-fno-exceptions", "-fno-rtti", "-fno-threadsafe-statics"]);
    build
}

/// The source between CUDA's built-ins and a registration for each entry of its PTX.
fn translation_unit(source: &Path) -> String {
    let ptx = source.with_extension("ptx");
    watch(source);
    watch(&ptx);
    let entries = Regex::new(r"\.entry\s+(\w+)").unwrap();
    let registrations: String = entries
        .captures_iter(&fs::read_to_string(ptx).unwrap())
        .map(|entry| format!("SIMGPU_KERNEL({})\n", &entry[1]))
        .collect();
    let text = respell(&fs::read_to_string(source).unwrap());
    // The namespace makes the __shared__ arrays of templates local, which GCC needs to report their bounds.
    format!("#include \"cuda_on_host.h\"\nnamespace {{\n#line 1 {source:?}\n{text}\n{registrations}}}\n")
}

/// Says in GCC's words what no macro can.
fn respell(source: &str) -> String {
    const SPELLINGS: [(&str, &str); 3] = [
        // Otherwise each thread would copy the parameter.
        (r"__grid_constant__\s+((?:const\s+)?[\w:]+)\s+(\w+\s*[,)])", "$1 &$2"),
        (r"(?m)^#pragma unroll$", "#pragma GCC unroll 16"),
        (r"static\s+__shared__|__shared__\s+static", "__shared__"),
    ];
    SPELLINGS
        .iter()
        .fold(source.into(), |text, &(cuda, gcc)| Regex::new(cuda).unwrap().replace_all(&text, gcc).into())
}
