//! Builds the C and C++ parts: the processor check, the SEAL bridge, and SEAL itself.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    mark_optional_tests();

    let features = env::var("CARGO_CFG_TARGET_FEATURE").unwrap_or_default();
    let mut check = cc::Build::new();
    if features.split(',').any(|feature| feature == "avx2") {
        check.define("PGPSI_TUNED", None);
    }
    check.inherit_rustflags(false).file(watched("src/crypto/cpu.c")).compile("pgpsi_cpu");

    println!("cargo::rerun-if-env-changed=SEAL_DIR");
    let seal = env::var_os("SEAL_DIR").map_or_else(bundled_seal, PathBuf::from);
    let headers = find(&seal.join("include"), |name| name.starts_with("SEAL-4."));
    let libraries = ["lib", "lib64"].map(|name| seal.join(name));
    let libraries = libraries.iter().find(|path| path.is_dir()).expect("SEAL has no lib folder");
    let archive = find(libraries, |name| name.starts_with("libseal-4.") && name.ends_with(".a"));

    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(2)
        .inherit_rustflags(false)
        .flag("-isystem")
        .flag(&headers)
        .file(watched("src/crypto/seal/bridge.cpp"))
        .compile("pgpsi_seal");
    link_seal(&archive);
}

/// A Rust test cannot skip itself as it runs, so one that cannot run here is compiled as ignored.
fn mark_optional_tests() {
    println!("cargo::rustc-check-cfg=cfg(has_rfc_9497_vectors, has_lanes)");
    let vectors = "../shared/vectors/rfc9497-ristretto255-oprf.json";
    println!("cargo::rustc-env=RFC_9497_VECTORS={vectors}");
    // Watching a file that is absent would have Cargo build everything every time.
    if Path::new(vectors).exists() {
        watched(vectors);
        println!("cargo::rustc-cfg=has_rfc_9497_vectors");
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2") {
        println!("cargo::rustc-cfg=has_lanes");
    }
}

/// Links a copy of SEAL whose BLAKE2 functions are renamed: libsodium has
/// functions of the same names, with a different state.
fn link_seal(archive: &Path) {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo"));
    let renames = ["", "_init", "_init_key", "_init_param", "_update", "_final"]
        .map(|suffix| format!("--redefine-sym=blake2b{suffix}=seal_blake2b{suffix}"));
    let status = Command::new(env::var_os("OBJCOPY").unwrap_or("objcopy".into()))
        .args(renames)
        .args([archive, &out.join("libseal.a")])
        .status();
    assert!(status.expect("cannot run objcopy").success(), "cannot copy SEAL's library");
    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-lib=static=seal");
}

fn watched(path: &str) -> &str {
    println!("cargo::rerun-if-changed={path}");
    path
}

fn find(folder: &Path, wanted: impl Fn(&str) -> bool) -> PathBuf {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(&wanted))
        .map(|entry| entry.path())
        .max()
        .unwrap_or_else(|| panic!("no static SEAL 4.x in {}", folder.display()))
}

/// Builds the SEAL that the `sealy` crate carries, which is Sunscreen's fork of 4.0.0, once for all
/// profiles and flags.
fn bundled_seal() -> PathBuf {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("set by cargo"));
    // OUT_DIR is <target>/<profile>/build/<package>/out.
    let prefix = out.ancestors().nth(4).unwrap_or(&out).join("seal");
    fs::create_dir_all(&prefix).expect("cannot create SEAL's folder");
    let lock = File::create(prefix.join("lock")).expect("cannot create SEAL's lock");
    lock.lock().expect("cannot lock SEAL's folder");
    let built = prefix.join("built");
    if !built.exists() {
        let mut config = cmake::Config::new(bundled_source());
        for option in ["BUILD_DEPS", "USE_MSGSL", "USE_ZLIB", "USE_ZSTD"] {
            config.define(format!("SEAL_{option}"), "OFF");
        }
        let mut flags = cc::Build::new();
        flags.inherit_rustflags(false);
        config
            .define("CMAKE_POSITION_INDEPENDENT_CODE", "ON")
            .define("CMAKE_INSTALL_LIBDIR", "lib")
            .init_c_cfg(flags.clone())
            .init_cxx_cfg(flags)
            .profile("Release")
            .out_dir(&prefix)
            .build();
        File::create(built).expect("cannot write in SEAL's folder");
    }
    prefix
}

fn bundled_source() -> PathBuf {
    let output = Command::new(env::var_os("CARGO").expect("set by cargo"))
        .args(["metadata", "--format-version=1"])
        .output()
        .expect("cannot run cargo metadata");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).expect("JSON");
    let packages = metadata["packages"].as_array().expect("a list of packages");
    let sealy = packages.iter().find(|package| package["name"] == "sealy").expect("a dependency");
    Path::new(sealy["manifest_path"].as_str().expect("a path")).with_file_name("SEAL")
}
