//! The rules of docs/architecture.md that a search can check.

use std::path::{Path, PathBuf};

/// Each may import only from those after it.
const LAYERS: [&str; 14] = [
    "cli",
    "config",
    "api",
    "service",
    "runner",
    "jobs",
    "datasets",
    "keeper",
    "store",
    "connectors",
    "formats",
    "engine",
    "net",
    "model",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

#[test]
fn modules_know_only_what_they_may() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in sources(&root) {
        let top = path.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        if matches!(top, "lib" | "main") {
            continue;
        }
        let layer = LAYERS.iter().position(|layer| *layer == top).unwrap_or_else(|| panic!("{top} has no layer"));
        let mut forbidden: Vec<_> = LAYERS[..layer].iter().map(|above| format!("crate::{above}")).collect();
        let words: &[&str] = match top {
            "engine" => &["postgres", "sqlite", "mysql", "crate::model::account", "crate::model::run", "crate::net"],
            "connectors" | "formats" => &["crate::model::account", "crate::model::run", "crate::model::pipeline"],
            "store" => &["crate::connectors", "crate::engine"],
            "api" => &["crate::store", "crate::connectors", "crate::runner"],
            "model" => &["tokio", "std::fs"],
            _ => &[],
        };
        forbidden.extend(words.iter().map(|word| (*word).to_owned()));
        forbidden.extend(
            [("api", "actix"), ("store", "sqlx")]
                .iter()
                .filter(|(owner, _)| *owner != top)
                .map(|(_, word)| (*word).to_owned()),
        );

        let text = std::fs::read_to_string(&path).unwrap().to_lowercase();
        // `use crate::{a, b}` names its modules without their prefix.
        let grouped = text.split("use crate::{").skip(1).flat_map(|rest| rest.split('}').next().unwrap().split(", "));
        let text = grouped.fold(text.clone(), |all, module| format!("{all} crate::{module}"));
        for word in forbidden {
            assert!(!text.contains(&word), "{} must not know {word}", path.display());
        }
    }
}
