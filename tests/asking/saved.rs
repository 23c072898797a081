//! `allow --save`, `--list` and `--remove`.

use serde_json::json;

use crate::support::{Fixture, write};

#[test]
fn what_is_saved_is_listed_and_can_be_taken_back() {
    let fx = Fixture::new();
    let data = write(fx.home.join("data/a"), "text").parent().unwrap().to_owned();
    assert_ne!(fx.confined("cat ../data/a").code, 0);
    fx.ari(&["allow", "--read", "../data", "--save"]).ok();
    fx.ari(&["allow", "--publish", "3000", "--save"]).ok();
    fx.ari(&["allow", "Packages.example", "--save", "--everywhere"]).ok();
    assert_eq!(fx.confined("cat ../data/a").ok().stdout, "text");
    let listed = fx.ari(&["allow", "--list", "--json"]).ok().json();
    assert_eq!(listed["here"], json!([{"publish": 3000}, {"read": data}]));
    assert_eq!(listed["everywhere"], json!([{"host": "packages.example"}]));
    let elsewhere = fx.outside.to_str().unwrap();
    fx.ari(&["profile", "explain", "connect", "packages.example", "--workspace", elsewhere]).ok();

    fx.ari(&["allow", "--remove", "--read", "../data"]).ok();
    fx.ari(&["allow", "--remove", "packages.example"]).ok();
    assert_eq!(fx.ari(&["allow", "--remove", "packages.example"]).code, 1);
    assert_ne!(fx.confined("cat ../data/a").code, 0);
    assert_eq!(fx.ari(&["profile", "explain", "connect", "packages.example"]).code, 1);
}

#[test]
fn a_saved_path_that_is_gone_or_has_become_a_link_grants_nothing() {
    let fx = Fixture::new();
    fx.plain("mkdir ../data ../other; echo text > ../other/a").ok();
    fx.ari(&["allow", "--read", "../data", "--save"]).ok();
    fx.plain("rmdir ../data").ok();
    fx.confined("true").ok();
    fx.plain("ln -s other ../data; cat ../data/a").ok();
    fx.confined("! cat ../other/a").ok();
}

#[test]
fn a_file_is_not_taken_for_a_host_and_the_state_is_never_granted() {
    let fx = Fixture::new();
    fx.plain("touch main.rs; ln -s .envrc link").ok();
    fx.confined("true").ok();
    for name in ["package.json", "main.rs", "../data", ".env"] {
        let done = fx.ari(&["allow", name, "--save"]);
        assert!(done.code == 2 && done.stderr.contains("allow --read"), "{done:#?}");
    }
    for (flag, path) in [("--read", "../.ari"), ("--write", "link"), ("--read", "../missing")] {
        assert_eq!(fx.ari(&["allow", flag, path, "--save"]).code, 2, "{path}");
    }
    assert_eq!(fx.ari(&["allow", "--list", "--json"]).json()["here"], json!([]));
    fx.ari(&["allow", "docs.rs", "--save"]).ok();
}

#[test]
fn hosts_that_the_first_release_saved_move_along() {
    let fx = Fixture::new();
    let saved = fx.ari(&["allow", "a.example", "--save", "--json"]).ok().json()["savedIn"].take();
    let file = std::path::Path::new(saved.as_str().unwrap());
    std::fs::remove_file(file).unwrap();
    let old =
        write(file.with_file_name("allowed-hosts.toml"), "version = 1\nhosts = ['b.example']");
    fx.ari(&["allow", "c.example", "--save"]).ok();
    let listed = fx.ari(&["allow", "--list", "--json"]).ok().json()["here"].take();
    assert_eq!(listed, json!([{"host": "b.example"}, {"host": "c.example"}]));
    assert!(!old.exists());
}
