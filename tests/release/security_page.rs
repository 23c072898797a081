//! SECURITY.md may only cite tests that exist.

const PAGE: &str = include_str!("../../SECURITY.md");

/// The checkout may be closed to whoever runs the suite, so the sources are compiled in.
macro_rules! sources {
    ($($suite:ident: $($module:ident)+;)+) => {
        [$($((
            concat!(stringify!($suite), "::", stringify!($module)),
            include_str!(concat!("../", stringify!($suite), "/", stringify!($module), ".rs")),
        ),)+)+]
    };
}

#[test]
fn every_test_that_it_names_exists() {
    let sources = sources! {
        agents: codex;
        asking: files machine terminal;
        audit: runs tampering;
        gateway: approvals requests;
        mcp: pins;
        network: caps ports proxy routes;
        protect: credentials git_config names race secrets secret_kinds late_secrets;
        sandbox: cleanup files filter keeper limits processes;
        terminal: injection;
        ui: hostile_text other_ports sign_in;
        undo: crash interleaved power_cut random store;
    };
    let cited: Vec<&str> = PAGE.split('`').filter(|it| it.matches("::").count() == 2).collect();
    assert!(cited.len() >= 30);
    for test in cited {
        let (module, name) = test.rsplit_once("::").unwrap();
        let source = sources.iter().find(|(known, _)| *known == module);
        let source = source.unwrap_or_else(|| panic!("add {module} to the list above")).1;
        // A function, or a row of `cases!`.
        let forms = [format!("fn {name}("), format!("    {name}: [")];
        assert!(forms.iter().any(|form| source.contains(form)), "there is no test {test}");
    }
}
