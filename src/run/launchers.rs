//! Scripts that give a stacked profile's tool its arguments, when the command starts that tool.

use std::path::Path;

use crate::base::text::quoted;
use crate::policy::wiring::{CommandRules, spellings};

/// `arguments` are the wiring's, with `{folder}` still in them.
pub fn script(program: &Path, rules: &CommandRules, arguments: &[String]) -> String {
    let (program, mut script) = (quoted(program), String::from("#!/bin/sh\n"));
    for word in &rules.plain_subcommands {
        script += &format!("[ \"$1\" != {} ] || exec {program} \"$@\"\n", quoted(word));
    }
    if arguments.iter().any(|argument| argument.contains("{folder}")) {
        script += "folder=\\\"$(pwd -P | sed 's/[\\\\\"]/\\\\&/g')\\\"\n";
    }
    let words = arguments.iter().map(|word| quoted(word).replace("{folder}", "'\"$folder\"'"));
    let words = words.collect::<Vec<_>>().join(" ");
    format!("{script}{}exec {program} {words} \"$@\"\n", without_own_sandbox(rules))
}

/// A loop that takes out what `OwnSandbox::take_out` does. The workspace cannot become read-only
/// in mid-run, so to ask for that is refused.
fn without_own_sandbox(rules: &CommandRules) -> String {
    let refusal = quoted(format!(
        "ari-supervise: {}'s read-only sandbox cannot start in ours; leave the option out, or \
         start the tool in a run of its own, whose workspace is then read-only",
        rules.name.as_deref().unwrap_or_default()
    ));
    let refuse = format!("printf '%s\\n' {refusal} >&2; exit {}", super::REFUSED);
    let mut arms = String::new();
    for (options, of_two_words, of_one) in [
        (&rules.own_sandbox.write, "shift; left=$((left - 1))", ":"),
        (&rules.own_sandbox.read, &*refuse, &*refuse),
    ] {
        for (name, value) in options.iter().flat_map(|option| spellings(option)) {
            let [apart, joined, with_sign] =
                [" ", "", "="].map(|sign| quoted(format!("{name}{sign}{value}")));
            arms += &format!("    {apart}) {of_two_words} ;;\n");
            arms += &format!("    {joined}' '* | {with_sign}' '*) {of_one} ;;\n");
        }
    }
    format!(
        r#"left=$# ended=
while [ "$left" -gt 0 ]; do
    next=; [ "$left" -eq 1 ] || next=$2
    case "$ended$1 $next" in
    '-- '*) ended=yes; set -- "$@" "$1" ;;
{arms}    *) set -- "$@" "$1" ;;
    esac
    shift; left=$((left - 1))
done
"#
    )
}
