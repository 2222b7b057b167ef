//! The manual works both as Markdown and in rustdoc: its links lead somewhere, and its examples can be copied.

use std::{
    fs,
    path::{Path, PathBuf},
};

fn pages(folder: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// What stands between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| rest.split(close).next())
}

#[test]
fn the_guide_has_every_page_and_pages_link_to_each_other_by_label() {
    for path in pages("docs") {
        let (text, name) = (fs::read_to_string(&path).unwrap(), path.file_stem().unwrap());
        assert!(
            include_str!("../src/guide/mod.rs").contains(&format!("    {}", name.display())),
            "{name:?}"
        );
        assert!(
            !between(&text, "](", ')').any(|it| it.contains(".md")),
            "{name:?}: write [text][page.md]"
        );
        for label in between(&text, "][", ']').filter(|label| label.contains(".md")) {
            assert!(text.contains(&format!("[{label}]: {label}")), "{name:?} must define {label}");
            assert!(path.with_file_name(label).is_file(), "{name:?} links to {label}");
        }
    }
}

#[test]
fn every_inline_link_has_its_file_and_its_heading() {
    for path in [".", "docs", "docs/internals"].into_iter().flat_map(pages) {
        let text = fs::read_to_string(&path).unwrap();
        for link in between(&text, "](", ')').filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target = fs::read_to_string(target).unwrap_or_else(|_| panic!("{path:?}: {link}"));
            let mut anchors = target.lines().filter(|line| line.starts_with('#')).map(|heading| {
                let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
                words.replace(' ', "-").replace([',', '`', '\''], "")
            });
            assert!(anchor.is_empty() || anchors.any(|it| it == anchor), "{path:?}: {link}");
        }
    }
}

/// Only rustdoc hides such a line. Whoever copies the example from the Markdown gets a program that does not compile.
#[test]
fn no_example_has_a_hidden_line() {
    for path in [".", "docs"].into_iter().flat_map(pages) {
        let text = fs::read_to_string(&path).unwrap();
        for example in text.split("```rust").skip(1).filter_map(|rest| rest.split("```").next()) {
            assert!(!example.lines().any(|line| line.starts_with("# ")), "{path:?}: {example}");
        }
    }
}
