//! The manual: the pages in the binary, and the operator's own under `OBS_UI_MD_ROOTS`.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use super::{Ui, clipped, internal, markdown, shown, view};
use crate::base::state::State;
use crate::config::gateway::{DEFAULT_TENANT, Settings};
use crate::gateway::route::{list_of, object, typed};
use crate::gateway::{Access, Answer, Call, Failure, Gateway, Route, json_reply};

/// Each page's id and text, from build.rs.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/manual.rs"));
const MAX_FOUND: usize = 50;
const MAX_EXCERPT_BYTES: usize = 240;
const MAX_FILES: usize = 500;
const MAX_FILE_BYTES: u64 = 1 << 20;

enum Page {
    BuiltIn(&'static str),
    File(PathBuf),
}

impl Page {
    fn text(&self) -> io::Result<Cow<'static, str>> {
        let mut bytes = Vec::new();
        match self {
            Self::BuiltIn(text) => return Ok(Cow::Borrowed(text)),
            Self::File(path) => File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?,
        };
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned().into())
    }
}

pub fn routes(ui: &Arc<Ui>) -> Vec<Route> {
    let routes = [
        view(ui, "/ui/docs", "The manual's pages", list)
            .gives(list_of(object(&[("id", typed("string")), ("title", typed("string"))]))),
        view(ui, "/ui/doc-search", "The manual's sections that have all of these words", search)
            .parameter("q", typed("string"))
            .gives(list_of(object(&[("id", typed("string")), ("heading", typed("string"))]))),
        view(ui, "/ui/docs/{id}", "One page, as Markdown and as sanitized parts", page)
            .parameter("id", json!({"type": "string", "examples": ["README"]}))
            .gives(object(&[
                ("id", typed("string")),
                ("content", typed("string")),
                ("parts", typed("array")),
            ])),
    ];
    routes.map(|route| route.access(Access::TenantViewer)).into()
}

/// Whether an agent writes, or has written, at `path`.
fn in_workspace(path: &Path, state: &State, settings: &Settings, shared: &Path) -> bool {
    settings.workspaces.values().map(PathBuf::as_path).chain([shared]).any(|w| path.starts_with(w))
        || path.ancestors().any(|folder| state.workspace_path(folder).exists())
}

pub fn check_roots(
    roots: &[PathBuf],
    state: &State,
    settings: &Settings,
    shared: &Path,
) -> Result<(), String> {
    for root in roots {
        let problem = match root.canonicalize() {
            _ if root.is_relative() => "start it with /".to_owned(),
            Err(error) => error.to_string(),
            Ok(real)
                if [root, &real].iter().any(|at| in_workspace(at, state, settings, shared)) =>
            {
                "it is in a workspace, where an agent writes; copy the files elsewhere".to_owned()
            }
            Ok(_) => continue,
        };
        return Err(format!("cannot show {} of OBS_UI_MD_ROOTS: {problem}", root.display()));
    }
    Ok(())
}

/// No link below a root is followed, and a folder that has since become a workspace is left out.
fn pages(ui: &Ui, gateway: &Gateway) -> Vec<(String, Page)> {
    let built_in = BUILT_IN.iter().map(|(id, text)| ((*id).to_owned(), Page::BuiltIn(text)));
    let mut pages: Vec<_> = built_in.collect();
    let (rules, shared) = (gateway.gate.rules(), gateway.gate.workspace(DEFAULT_TENANT));
    for root in ui.switches.manual_roots.iter().flat_map(|root| root.canonicalize()) {
        let base = root.parent().filter(|_| root.is_file()).unwrap_or(&root);
        let mut unseen = vec![root.clone()];
        while let Some(path) = unseen.pop().filter(|_| pages.len() < BUILT_IN.len() + MAX_FILES) {
            let Ok(kind) = path.symlink_metadata() else { continue };
            let below = path.strip_prefix(base).unwrap_or(&path).to_string_lossy();
            if in_workspace(&path, &ui.state, &rules.config.gateway, &shared) {
                continue;
            } else if kind.is_dir() {
                let entries = fs::read_dir(&path).into_iter().flatten().flatten();
                let sorted: std::collections::BTreeSet<_> = entries.map(|e| e.path()).collect();
                unseen.extend(sorted.into_iter().rev());
            } else if let Some(name) = below.strip_suffix(".md").filter(|_| kind.is_file()) {
                let mut id = name.replace(|character| !is_id_character(character), "_");
                while id.is_empty() || pages.iter().any(|(taken, _)| *taken == id) {
                    id.push('_');
                }
                pages.push((id, Page::File(path)));
            }
        }
    }
    pages
}

fn is_id_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-".contains(character)
}

fn list(ui: &Ui, gateway: &Gateway, _: &Call) -> Answer {
    let entry = |(id, page): (String, Page)| {
        let text = page.text().unwrap_or_default();
        json!({"id": id, "title": title_of(&id, &text)})
    };
    shown(pages(ui, gateway).into_iter().map(entry).collect())
}

fn title_of(id: &str, text: &str) -> String {
    text.lines().find_map(|line| line.strip_prefix("# ")).unwrap_or(id).replace('`', "")
}

/// A word in the heading counts for most, and then how often the words occur.
fn search(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let wanted = call.query("q").unwrap_or_default().to_lowercase();
    let (words, mut found) = (Vec::from_iter(wanted.split_whitespace()), Vec::new());
    let count = |text: &str| {
        let text = text.to_lowercase();
        Vec::from_iter(words.iter().map(|word| text.matches(word).count()))
    };
    let kinds = |text: &str| count(text).iter().filter(|count| **count > 0).count();
    for (id, page) in pages(ui, gateway).into_iter().filter(|_| !words.is_empty()) {
        let text = page.text().unwrap_or_default();
        let title = title_of(&id, &text);
        for (heading, body) in markdown::sections(&text) {
            let counts = count(&format!("{heading}\n{body}"));
            if !counts.contains(&0) {
                let best = body.lines().rev().max_by_key(|line| kinds(line)).unwrap_or_default();
                let excerpt = clipped(best.trim(), MAX_EXCERPT_BYTES);
                let hit = json!({"id": id, "title": title, "heading": heading, "excerpt": excerpt});
                found.push(((kinds(&heading), counts.iter().sum::<usize>()), hit));
            }
        }
    }
    found.sort_by_key(|(rank, _)| std::cmp::Reverse(*rank));
    shown(found.into_iter().take(MAX_FOUND).map(|(_, hit)| hit).collect())
}

fn page(ui: &Ui, gateway: &Gateway, call: &Call) -> Answer {
    let (id, pages) = (&call.parameter, pages(ui, gateway));
    if !id.chars().all(is_id_character) {
        return Err(Failure::new(400, "invalid_id", "an id has only letters, digits, _ and -"));
    }
    let unknown = || Failure::new(404, "unknown_page", "no such page; /ui/docs lists them");
    let (_, page) = pages.iter().find(|(known, _)| known == id).ok_or_else(unknown)?;
    let text = page.text().map_err(internal)?;
    let parts = markdown::parts(&text, id, &|id| pages.iter().any(|(known, _)| known == id));
    Ok(json_reply(&json!({"id": id, "content": text, "parts": parts})))
}
