//! Builds the shared object in which `crates/mpi` finds the fake's symbols, as it would a real library's.

fn main() {
    println!("cargo::rerun-if-changed=src/symbols.c");
    let library = format!("{}/libmpi_fake.so", std::env::var("OUT_DIR").unwrap());
    let mut compiler = cc::Build::new().get_compiler().to_command();
    assert!(compiler.args(["-shared", "src/symbols.c", "-o", &library]).status().unwrap().success());
}
