//! Writes two versions of tickgate's crate root to `OUT_DIR`, for the tests to `include!`.
//!
//! `shipped.rs` points at the real source files. `faults.rs` points at a copy with every patch of
//! [`faults`] applied, and is written only with the feature `faults`. `stale.rs` lists the
//! patches that no longer fit, each of which fails only its own test.

mod faults;
mod patch;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

fn main() -> io::Result<()> {
    let directory = |name| PathBuf::from(env::var_os(name).expect("cargo sets it"));
    let (source, out) =
        (directory("CARGO_MANIFEST_DIR").with_file_name("src"), directory("OUT_DIR"));
    println!("cargo::rerun-if-changed=../src");
    // The roots hold this absolute path, so they must be written again if the checkout moves.
    println!("cargo::rerun-if-changed={}", source.display());
    // Only this package sees it. It keeps the source's own unit tests out.
    println!("cargo::rustc-cfg=loom");

    fs::write(out.join("shipped.rs"), crate_root(&source)?)?;
    if env::var_os("CARGO_FEATURE_FAULTS").is_none() {
        return Ok(());
    }
    let copy = out.join("src");
    if copy.exists() {
        fs::remove_dir_all(&copy)?;
    }
    copy_tree(&source, &copy)?;
    let mut stale = Vec::new();
    for patch in faults::all() {
        stale.extend(patch.apply(&copy)?.map(|problem| (patch.fault, problem)));
    }
    fs::write(out.join("stale.rs"), format!("&{stale:?}"))?;
    fs::write(out.join("faults.rs"), crate_root(&copy)?)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_tree(&from, &to)?;
        } else if from.extension().is_some_and(|extension| extension == "rs") {
            // Windows may have checked the file out with its own line endings.
            fs::write(to, fs::read_to_string(from)?.replace("\r\n", "\n"))?;
        }
    }
    Ok(())
}

/// The items of `lib.rs` in `source`, with a `#[path]` on each module.
fn crate_root(source: &Path) -> io::Result<String> {
    // No test uses all of the crate.
    const ALLOW: &str = "#[allow(dead_code, unused_imports)]";
    let mut root = String::new();
    for line in fs::read_to_string(source.join("lib.rs"))?.lines() {
        let module = line.trim_start_matches("pub ").strip_prefix("mod ");
        root += &match module.and_then(|rest| rest.strip_suffix(';')) {
            Some(name) => {
                let path = source.join(name).join("mod.rs");
                format!("{ALLOW} #[path = {path:?}] {line}\n")
            }
            // An included file can have no inner attributes.
            None if line.starts_with("//!") || line.starts_with("#![") => continue,
            None if line.starts_with("pub use ") => format!("{ALLOW} {line}\n"),
            None => format!("{line}\n"),
        };
    }
    Ok(root)
}
