//! Checks the shape of the library's source, which `docs/internals/code.md` describes.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::{Module, Source};

/// The folders of `src/`. Each may import only from those that come after it.
const LAYERS: [&str; 14] = [
    "guide",
    "http",
    "any",
    "local",
    "request",
    "redis",
    "wait",
    "engine",
    "answer",
    "table",
    "algorithm",
    "clock",
    "policy",
    "base",
];

fn depth_of(module: &Module) -> usize {
    let depth = LAYERS.iter().position(|layer| module.folder() == Some(layer));
    depth.unwrap_or_else(|| panic!("{module} is in none of the layers"))
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

#[test]
fn no_folder_imports_from_one_above_it() {
    let imports = Source::read().imports();
    assert!(imports.len() > 100, "the source has only {} files", imports.len());
    let mut faults = Vec::new();
    for (importer, imported) in &imports {
        for module in imported.iter().filter(|module| depth_of(module) < depth_of(importer)) {
            faults.push(format!("{importer} imports from {module}"));
        }
    }
    assert_none(&faults);
}

#[test]
fn no_files_import_from_each_other_in_a_circle() {
    assert_none(&circles(&Source::read().imports()));
}

#[test]
fn a_circle_is_found_through_re_exports_and_paths_in_code() {
    let source = Source::of([
        ("lib.rs", "mod a;"),
        ("a/mod.rs", "mod b; mod c; mod d; pub use self::{b::B, c::C};"),
        ("a/b.rs", "use super::C; pub struct B;"),
        ("a/c.rs", "pub struct C; fn make() { crate::a::B::new(); }"),
        ("a/d.rs", "use super::{B, C};"),
    ]);
    assert_eq!(circles(&source.imports()), ["a::b -> a::c -> a::b", "a::c -> a::b -> a::c"]);
}

#[test]
fn no_two_types_have_one_name() {
    let mut homes = BTreeMap::<&str, Vec<String>>::new();
    let source = Source::read();
    for (module, file) in &source.files {
        for name in &file.types {
            homes.entry(name).or_default().push(module.to_string());
        }
    }
    let repeated = homes.iter().filter(|(_, homes)| homes.len() > 1);
    assert_none(&Vec::from_iter(repeated.map(|(name, homes)| format!("{name}: {homes:?}"))));
}

/// Such a method could be called from below with no import, and so make a circle that is not seen.
#[test]
fn no_folder_adds_methods_to_another_folders_type() {
    let source = Source::read();
    let mut faults = Vec::new();
    for (module, file) in &source.files {
        for name in &file.types_given_methods {
            let home = source.home_of(module, std::slice::from_ref(name));
            if home.is_some_and(|home| home.folder() != module.folder()) {
                faults.push(format!("{module} adds methods to {name}"));
            }
        }
    }
    assert_none(&faults);
}

/// For each file that is part of a circle, the shortest way back to it.
fn circles(imports: &BTreeMap<Module, BTreeSet<Module>>) -> Vec<String> {
    let shortest_from = |start: &Module| {
        let mut ways = vec![vec![start.clone()]];
        let mut seen = BTreeSet::new();
        while !ways.is_empty() {
            let way = ways.remove(0);
            for next in &imports[way.last()?] {
                let longer = [&way[..], std::slice::from_ref(next)].concat();
                if next == start {
                    return Some(Vec::from_iter(longer.iter().map(Module::to_string)).join(" -> "));
                }
                if seen.insert(next) {
                    ways.push(longer);
                }
            }
        }
        None
    };
    imports.keys().filter_map(shortest_from).collect()
}
