//! Links the check of the processor, which must run before any code that is tuned for a newer one.

const SOURCE: &str = "src/cpu_check.c";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    for object in cc::Build::new().inherit_rustflags(false).file(SOURCE).compile_intermediates() {
        println!("cargo::rustc-link-arg-bins={}", object.display());
    }
}
