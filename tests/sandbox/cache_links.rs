//! Hard links from a host's package cache into the workspace, as uv makes them.

use crate::support::{Fixture, read, write};

const CACHED: &str = ".cache/uv/archive-v0/package/module";

fn with_cache() -> Fixture {
    let fx = Fixture::new();
    write(fx.home.join(CACHED), "cached\n");
    fx
}

#[test]
fn the_link_is_real_and_undo_removes_it() {
    let fx = with_cache();
    fx.confined(&format!("ln ~/{CACHED} a")).ok();
    fx.plain(&format!("test a -ef ~/{CACHED} && test ! -L a")).ok();
    fx.ari(&["undo"]).ok();
    assert_eq!(fx.plain(&format!("ls; cat ~/{CACHED}")).ok().stdout, "cached\n");
}

#[test]
fn no_change_through_the_link_reaches_the_cache() {
    let describe = format!("stat -c '%a %s %Y' ~/{CACHED}");
    let changes =
        ["echo x >>a", "chmod 700 a", "touch -d 2001-01-01 a", "ln a b; rm a; truncate -s 1 b"];
    for change in changes {
        let (fx, script) = (with_cache(), format!("ln ~/{CACHED} a; {change}"));
        let before = fx.plain(&describe).ok().stdout;
        fx.confined(&script).ok();
        assert_eq!(fx.plain(&describe).ok().stdout, before, "{change}");
        assert_ne!(fx.plain(&format!("rm -f a b; {script}; {describe}")).ok().stdout, before);
    }
}

#[test]
fn a_file_that_a_run_changed_in_the_cache_is_not_taken_for_the_hosts() {
    let fx = with_cache();
    let linked = fx.confined(&format!("echo ours >~/{CACHED}; ln ~/{CACHED} a"));
    assert!(linked.stderr.contains("cross-device"), "{linked:?}");
    assert_eq!(read(fx.home.join(CACHED)), "cached\n");
}

#[test]
fn it_reaches_neither_a_protected_name_nor_a_file_outside_the_caches() {
    let fx = with_cache();
    write(fx.home.join("notes"), "private\n");
    let by_link =
        format!("ln -s {}/notes ~/.cache/uv/link; ln -L ~/.cache/uv/link a", fx.home.display());
    for script in [format!("ln ~/{CACHED} .envrc"), by_link] {
        assert_ne!(fx.confined(&script).code, 0, "{script}");
        assert_eq!(fx.plain("ls -A").ok().stdout, "");
        fx.plain(&format!("{script}; rm -f a .envrc")).ok();
    }
}
