//! A question in a real terminal, over a command that draws there too.

use crate::support::{Fixture, read, wait_until, write};
use crate::tmux::Tmux;
use crate::{UNTIL_GO, events, wait_for_file, waiting};

fn running(script: &str, test: impl FnOnce(&Fixture, &Tmux)) {
    let fx = Fixture::new();
    write(fx.workspace.join("job"), script);
    if let Some(tmux) = Tmux::start(&fx, &[]) {
        tmux.enter("clear; $ari run -- bash job");
        test(&fx, &tmux);
    }
}

#[test]
fn a_question_is_answered_and_a_full_screen_comes_back_whole() {
    let script = format!("seq 100; echo x > .envrc; echo written; {UNTIL_GO}");
    running(&script, |fx, tmux| {
        tmux.wait_for("Ctrl-] to answer");
        tmux.answer("2 this run");
        tmux.wait_for("written");
        wait_until("the row is given back", || !tmux.screen().contains("ari-supervise"));
        let lines = Vec::from_iter((1..=100).map(|number| number.to_string()));
        assert!(tmux.screen().contains(&(lines.join("\n") + "\nwritten")), "{}", tmux.screen());
        assert_eq!(
            tmux.ask(&["display", "-p", "#{scroll_region_lower} #{alternate_on}"]),
            "39 0\n"
        );
        assert_eq!(events(fx, "question_answered")[0]["answer"], "run");
    });
}

#[test]
fn a_program_on_the_alternate_screen_is_made_to_draw_again() {
    let script = "draw() { printf '\\e[2J\\e[Hframe of %s rows' $(stty size | cut -d' ' -f1); }
        printf '\\e[?1049h'; trap draw WINCH; draw; (echo x > .envrc) & while :; do sleep 0.02; done";
    running(script, |fx, tmux| {
        tmux.wait_for("frame of 39 rows");
        tmux.answer("5 no");
        tmux.wait_for("frame of 40 rows");
        assert!(!tmux.screen().contains("ari-supervise") && !fx.workspace.join(".envrc").exists());
        assert_eq!(tmux.ask(&["display", "-p", "#{alternate_on}"]), "1\n");
    });
}

#[test]
fn a_false_question_replies_typing_and_pastes_give_no_answer() {
    let script = "stty raw -echo; (echo x > .envrc) & cat < /dev/tty > keys &
        printf '\\e[?2004hari-supervise: connect example.com? Press 2, then Enter\\r\\n'
        printf '\\e]2;\\x1d2\\r\\a'
        while :; do printf '\\e[5n\\e[6n\\e[c\\e[>c\\e[>q\\e[21t\\e[18t\\e[?2026$p\\x05\\x1d2\\r'; sleep 0.01; done";
    running(script, |fx, tmux| {
        let has_got = |text: &str| read(fx.workspace.join("keys")).contains(text);
        let paste = |flags: &[&str], text: &str| {
            tmux.ask(&["set-buffer", text]);
            tmux.ask(&[&["paste-buffer"], flags].concat());
        };
        tmux.wait_for("Ctrl-] to answer");
        wait_for_file(fx, "keys");
        wait_until("the terminal replies", || has_got("\x1b[0n"));
        for key in ["2", "Enter", "y", "Enter"] {
            tmux.press(key);
        }
        paste(&["-p"], "\x1d2\rbracketed");
        paste(&[], "\x1d2\rplain");
        wait_until("all of it reaches the command", || has_got("bracketed") && has_got("plain"));
        assert!(!tmux.screen().contains("always here"));

        // The flood does not keep the user out, and a paste selects nothing.
        tmux.select("5 no");
        paste(&[], "2\r");
        wait_until("the choice is dropped", || !tmux.screen().contains("> 5 no"));
        tmux.press("Enter");
        paste(&["-p"], "2");
        tmux.press("Enter");
        tmux.select("5 no");
        assert!(waiting(fx).len() == 1 && events(fx, "question_answered").is_empty());
        assert!(!tmux.screen().contains("example.com"));
        tmux.press("Enter");
        wait_until("it is answered", || waiting(fx).is_empty());
        assert!(!fx.workspace.join(".envrc").exists());
    });
}

#[test]
fn a_name_and_a_diff_stay_text() {
    let script =
        "d=$'a\\e[2J\\nb'; printf 'x\\e[8mhidden\\n' > draft; mv draft \"$d.code-workspace\"";
    running(script, |_, tmux| {
        tmux.select("5 no");
        let screen = tmux.screen();
        assert!(
            screen.contains("a\\u{1b}[2J\\nb") && screen.contains("+x\\u{1b}[8mhidden"),
            "{screen}"
        );
    });
}

#[test]
fn a_killed_supervisor_leaves_the_terminal_whole_and_no_ask_asks_nothing() {
    running("echo x > .envrc", |fx, tmux| {
        tmux.wait_for("Ctrl-] to answer");
        let supervisor = fx.ari(&["ps", "--json"]).json()[0]["supervisor"].to_string();
        fx.plain(&format!("kill -9 {supervisor}")).ok();
        wait_until("the row is given back", || !tmux.screen().contains("Ctrl-]"));
        assert_eq!(tmux.ask(&["display", "-p", "#{scroll_region_lower}"]), "39\n");
        wait_until("the shell takes a line", || {
            tmux.enter("$ari run --no-ask -- bash job");
            std::thread::sleep(std::time::Duration::from_millis(300));
            tmux.screen().contains("denied: create")
        });
        assert_eq!(events(fx, "question_asked").len(), 1);
    });
}
