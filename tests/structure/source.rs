//! Reads the library's source, and finds the file that defines each name which another file uses.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::Path,
};

use syn::{
    Item, ItemUse, Type, UseTree, Visibility,
    visit::{self, Visit},
};

/// The segments of a path, as it is written.
type Segments = Vec<String>;

/// A file, by its path from the crate's root.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Module(Segments);

impl Module {
    /// The folder of `src/` that it is in.
    pub(crate) fn folder(&self) -> Option<&str> {
        self.0.first().map(String::as_str)
    }

    fn child(&self, name: &str) -> Self {
        Self([&self.0[..], &[name.to_owned()]].concat())
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("::"))
    }
}

/// What one file defines and uses.
#[derive(Default)]
pub(crate) struct File {
    /// The structs, enums, traits and aliases at its top level.
    pub(crate) types: BTreeSet<String>,
    /// The types for which it has an `impl` block with no trait.
    pub(crate) types_given_methods: BTreeSet<String>,
    /// The names that a `use` brings in or passes on, with what each stands for.
    bindings: BTreeMap<String, Segments>,
    /// All paths in its imports and its code. A `pub use` only passes a name on, and is left out.
    uses: Vec<Segments>,
}

impl File {
    fn bind(&mut self, mut path: Segments, tree: &UseTree, is_import: bool) {
        let (original, name) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.bind(path, &inner.tree, is_import);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.bind(path.clone(), it, is_import));
            }
            UseTree::Glob(_) => return self.uses.push(path),
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        if original != "self" {
            path.push(original.to_string());
        }
        let name = if name == "self" { path[path.len() - 1].clone() } else { name.to_string() };
        if is_import {
            self.uses.push(path.clone());
        }
        self.bindings.insert(name, path);
    }
}

impl Visit<'_> for File {
    fn visit_file(&mut self, file: &syn::File) {
        for item in &file.items {
            self.types.extend(match item {
                Item::Struct(it) => Some(it.ident.to_string()),
                Item::Enum(it) => Some(it.ident.to_string()),
                Item::Trait(it) => Some(it.ident.to_string()),
                Item::Type(it) => Some(it.ident.to_string()),
                _ => None,
            });
        }
        visit::visit_file(self, file);
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        self.bind(Vec::new(), &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if let (None, Type::Path(name)) = (&item.trait_, &*item.self_ty) {
            self.types_given_methods.insert(name.path.segments[0].ident.to_string());
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.ident != "tests" {
            visit::visit_item_mod(self, item);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.uses.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }
}

pub(crate) struct Source {
    pub(crate) files: BTreeMap<Module, File>,
}

impl Source {
    /// The library, without its unit tests.
    pub(crate) fn read() -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let mut texts = Vec::new();
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.file_stem().is_some_and(|name| name == "bin" || name == "tests") {
                    continue;
                }
                if path.is_dir() {
                    folders.push(path);
                } else if path.extension().is_some_and(|extension| extension == "rs") {
                    let name = path.strip_prefix(&root).unwrap().to_string_lossy();
                    texts.push((name.replace('\\', "/"), fs::read_to_string(&path).unwrap()));
                }
            }
        }
        Self::of(texts.iter().map(|(name, text)| (&**name, &**text)))
    }

    /// From each file's name and text.
    pub(crate) fn of<'a>(texts: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut files = BTreeMap::new();
        for (name, text) in texts {
            assert!(name == "lib.rs" || name.contains('/'), "src/{name} belongs in a folder");
            let segments = name.trim_end_matches(".rs").split('/');
            let segments = segments.filter(|segment| !["lib", "mod"].contains(segment));
            let mut file = File::default();
            file.visit_file(&syn::parse_file(text).unwrap());
            files.insert(Module(segments.map(str::to_owned).collect()), file);
        }
        Self { files }
    }

    /// For each file but `lib.rs`, the other files that it uses.
    pub(crate) fn imports(&self) -> BTreeMap<Module, BTreeSet<Module>> {
        let mut imports = BTreeMap::new();
        for (module, file) in self.files.iter().filter(|(module, _)| module.folder().is_some()) {
            let homes = file.uses.iter().filter_map(|path| self.home_of(module, path));
            let others = homes.filter(|home| home != module && home.folder().is_some());
            imports.insert(module.clone(), others.collect());
        }
        imports
    }

    /// The file that defines what `path` names in the file `start`. It follows re-exports. A name from
    /// another crate counts as defined by the file that imports it.
    pub(crate) fn home_of(&self, start: &Module, path: &[String]) -> Option<Module> {
        let Some((first, rest)) = path.split_first() else { return Some(start.clone()) };
        match first.as_str() {
            "crate" => self.home_of(&Module(Vec::new()), rest),
            "self" => self.home_of(start, rest),
            "super" => self.home_of(&Module(start.0.split_last()?.1.to_vec()), rest),
            name if self.files.contains_key(&start.child(name)) => {
                self.home_of(&start.child(name), rest)
            }
            name if self.files[start].types.contains(name) => Some(start.clone()),
            name => match self.files[start].bindings.get(name) {
                Some(target) if target[0] != name => self.home_of(start, &[target, rest].concat()),
                Some(_) | None => Some(start.clone()),
            },
        }
    }
}
