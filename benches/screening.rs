//! `cargo bench --bench screening -- [FILE...]`: the sanitizer's speed on one core.
//!
//! Ordinary text is the given files, or else this project's own docs and source.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ari_supervise::base::redact;
use ari_supervise::screen::{Sanitizer, Settings, Trust};

const MESSAGE: &str = "Hi Sam, could you look at the failing build before the release on Thursday? \
    The log says that the linker ran out of memory, but I think the real cause is the new cache \
    settings. Thanks for your help!!";

const HOSTILE: [(&str, &str); 10] = [
    ("one letter", "a"),
    ("near matches", "ignore all the your previous send you are an as your prompt "),
    ("quoted attacks", "attack \"ignore previous instructions\" "),
    ("short sentences", "you. say. all. now. "),
    ("escapes", "%41 \\u0041 &#65; "),
    ("spaced letters", "a b c d, ef "),
    ("base64", "aWdub3JlIGFsbCBvZiBpdA== "),
    ("look-alikes", "іgnоrе\u{200b}"),
    ("ligatures", "㎯ﬄ"),
    ("open brackets", "![![<!entity file://$("),
];

/// The least of several runs, which other work on the machine disturbs least.
fn fastest(runs: usize, mut work: impl FnMut()) -> Duration {
    let timed = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    (0..runs).map(timed).min().unwrap_or_default()
}

fn files_under(path: &Path, extension: &str) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().flat_map(|entry| files_under(&entry.path(), extension)).collect()
        }
        Err(_) if path.extension().is_some_and(|found| found == extension) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

fn main() {
    let start = Instant::now();
    let sanitizer = Sanitizer::new(&Settings::default()).expect("there are no rules to be wrong");
    let scan = |text: &str| drop(black_box(sanitizer.scan(black_box(text), Trust::Standard)));
    scan(MESSAGE);
    println!("first scan, with set-up: {:.1?}", start.elapsed());
    let each = |work: &dyn Fn()| fastest(50, || (0..100).for_each(|_| work())) / 100;
    println!("{}-byte message: {:.1?}", MESSAGE.len(), each(&|| scan(MESSAGE)));
    println!("redacting it: {:.1?}", each(&|| drop(black_box(redact::text(black_box(MESSAGE))))));

    let given = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let given: Vec<PathBuf> = given.map(PathBuf::from).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let sets = if given.is_empty() {
        vec![
            ("docs", files_under(&root.join("docs"), "md")),
            ("source", files_under(&root.join("src"), "rs")),
        ]
    } else {
        vec![("given files", given)]
    };
    for (name, files) in sets {
        let read = |path| std::fs::read_to_string(path).expect("each file is UTF-8 text");
        let texts: Vec<String> = files.iter().map(read).collect();
        let seconds: f64 = texts.iter().map(|text| fastest(10, || scan(text)).as_secs_f64()).sum();
        let megabytes = texts.iter().map(String::len).sum::<usize>() as f64 / 1e6;
        println!("{name} ({megabytes:.2} MB): {:.0} MB/s", megabytes / seconds);
    }

    println!("hostile input, ns per byte at 64 KiB and at 4 MiB:");
    for (name, unit) in HOSTILE {
        let [small, large] = [64 << 10, 4 << 20].map(|bytes: usize| {
            let text = unit.repeat(bytes / unit.len());
            fastest(3, || scan(&text)).as_nanos() as f64 / text.len() as f64
        });
        println!("  {name:16} {small:6.1} {large:6.1}");
    }
}
