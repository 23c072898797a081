//! The built-in tools, as they run inside their sandbox. Stdin holds a line with the arguments as
//! JSON, then the content to write. The result goes to stdout.

mod fetch;
mod files;

use std::error::Error;
use std::io::{self, Read};

use serde::Deserialize;

pub(super) use fetch::parse_url;

type Done = Result<(), Box<dyn Error>>;

/// The gate has checked them against the tool's schema.
#[derive(Deserialize)]
struct Arguments {
    path: Option<std::path::PathBuf>,
    url: Option<String>,
    base64: bool,
}

pub fn run(name: &str) -> Done {
    let (mut line, mut content) = (String::new(), Vec::new());
    io::stdin().read_line(&mut line)?;
    io::stdin().read_to_end(&mut content)?;
    let arguments: Arguments = serde_json::from_str(&line)?;
    let path = &arguments.path.unwrap_or_default();
    let done = match name {
        "read_file" => files::read(path, arguments.base64),
        "list_dir" => files::list(path),
        "write_file" => files::write(path, &content),
        "delete_file" => files::delete(path),
        "fetch_url" => return fetch::get(&arguments.url.unwrap_or_default()),
        _ => return Err(format!("no built-in tool is called {name}").into()),
    };
    done.map_err(|error| format!("{}: {error}", path.display()).into())
}
