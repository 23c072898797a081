//! `doctor --report`: one text for a bug report. Everyday work is tried in a scratch workspace,
//! with the user's own tools, outside the sandbox and then inside.

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::base::redact;
use crate::base::text::printable;
use crate::selftest::Scratch;

/// Of each command's output, the last so many lines are shown.
const MAX_LINES: usize = 200;

/// Each ends by itself, and uses no network.
const TRIALS: [(&str, &str); 13] = [
    ("start a shell", "true"),
    ("make a temporary folder", "folder=$(mktemp -d) && rmdir \"$folder\""),
    (
        "make a repository and commit",
        "git init -q && echo a > a && git add a && git -c user.name=a -c user.email=a@example.com \
         -c commit.gpgSign=false -c core.hooksPath=/dev/null commit -qm a",
    ),
    ("use a here document", "cat > a <<END\na\nEND"),
    ("add a workflow", "mkdir -p .github/workflows && echo a > .github/workflows/ci.yml"),
    ("compile C", "echo 'int main(void) { return 0; }' > a.c && cc a.c && ./a.out"),
    ("build with cargo", "cargo init -q --vcs none --name a && cargo run -q --offline"),
    ("build with go", "echo 'package main; func main() {}' > a.go && go run a.go"),
    ("use a pool in Python", "python3 -c 'import multiprocessing as m; m.Pool(2).map(abs, [1])'"),
    ("start uv", "uv --offline python find"),
    ("list network interfaces in Node", "node -e 'os.networkInterfaces()'"),
    (
        "watch files in Node",
        "node -e 'fs.watch(\".\", () => process.exit()); setInterval(fs.writeFileSync, 100, \"a\", \"a\"); \
         setTimeout(process.exit, 10000, 1)'",
    ),
    ("run Bun", "bun -e 1"),
];

pub fn gather() -> Result<String, Box<dyn Error>> {
    let (scratch, binary) = (Scratch::new("default", None, Vec::new())?, std::env::current_exe()?);
    let top = scratch.empty_folder()?;
    let ours = |arguments: &[&str]| {
        let mut command = Command::new(&binary);
        command.args(arguments).current_dir(&top).env("ARI_HOME", scratch.state().root());
        command
    };
    let mut text = String::new();
    section(&mut text, "Version", &mut ours(&["--version"]))?;
    section(&mut text, "Kernel", Command::new("uname").arg("-srm"))?;
    if cfg!(target_os = "macos") {
        section(&mut text, "macOS", &mut Command::new("/usr/bin/sw_vers"))?;
        section(&mut text, "Developer tools", Command::new("/usr/bin/xcode-select").arg("-p"))?;
    }
    section(&mut text, "doctor", &mut ours(&["doctor"]))?;
    section(&mut text, "selftest", &mut ours(&["selftest"]))?;

    writeln!(text, "## Everyday work\n")?;
    for (index, (name, script)) in TRIALS.into_iter().enumerate() {
        let folder = |side: &str| {
            let folder = top.join(format!("{side}-{index}"));
            std::fs::create_dir(&folder).map(|()| folder)
        };
        let control = Ran::of(Command::new("sh").args(["-c", script]).current_dir(folder("out")?));
        if !control.is_ok {
            writeln!(text, "- skipped: {name}, which fails outside too")?;
            continue;
        }
        let mut run = ours(&["run", "--no-ask", "--timeout", "60s", "--", "sh", "-c", script]);
        let inside = Ran::of(run.current_dir(folder("in")?));
        let verdict = if inside.is_ok { "works" } else { "FAILS" };
        let (ours, theirs) = (inside.milliseconds, control.milliseconds);
        writeln!(text, "- {verdict}: {name} ({ours} ms; {theirs} ms outside)")?;
        text += &inside.output;
    }
    if cfg!(target_os = "macos") {
        writeln!(text)?;
        section(&mut text, "Seatbelt's denials", &mut denials(scratch.state().root()))?;
    }
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let text = home.iter().fold(text, |text, home| text.replace(&*home.to_string_lossy(), "~"));
    Ok(redact::text(&text).into_owned())
}

/// Also those that `why` leaves out, counted, and only for the runs in this state folder.
fn denials(state: &Path) -> Command {
    let records = std::fs::read_dir(state.join("runs")).into_iter().flatten().flatten();
    let ids = records.map(|record| PathBuf::from(record.file_name()).with_extension(""));
    let tags =
        ids.map(|id| format!(" OR eventMessage ENDSWITH \"ari-supervise.{}\"", id.display()));
    let predicate = format!("processID == 0 AND (FALSEPREDICATE{})", String::from_iter(tags));
    let script = "/usr/bin/log show --last 20m --style compact --predicate \"$1\" \
                  | sed -n 's/.* deny([0-9]*) //p' | sort | uniq -c | sort -n";
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh", &predicate]);
    command
}

fn section(text: &mut String, title: &str, command: &mut Command) -> std::fmt::Result {
    writeln!(text, "## {title}\n\n{}", Ran::of(command).output)
}

struct Ran {
    is_ok: bool,
    milliseconds: u128,
    /// Indented, as a block of code.
    output: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let began = Instant::now();
        let (is_ok, said) = match command.stdin(Stdio::null()).output() {
            Ok(done) => (done.status.success(), [done.stdout, done.stderr].concat()),
            Err(error) => (false, error.to_string().into()),
        };
        let said = String::from_utf8_lossy(&said);
        let lines = said.lines().skip(said.lines().count().saturating_sub(MAX_LINES));
        let output = lines.map(|line| format!("      {}\n", printable(line))).collect();
        Self { is_ok, milliseconds: began.elapsed().as_millis(), output }
    }
}
