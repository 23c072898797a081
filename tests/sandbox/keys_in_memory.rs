//! Of our processes, only the supervisor holds a real key.

use std::os::unix::fs::FileExt;

use ari_supervise::keeper::linux::children;
use bstr::ByteSlice;

use crate::*;

/// Their ends are what is looked for, as the allocator writes over the start of a freed block.
const KEYS: [&str; 4] = [
    "sk-ant-0000000000000000000000000000-from-a-variable",
    "sk-proj-000000000000000000000000000-from-a-login-file",
    "AIza0000000000000000000000000000000-from-a-key-file",
    "ghp_0000000000000000000000000000000-for-no-route",
];

fn keys_held_by(process: Pid) -> std::io::Result<Vec<&'static str>> {
    let memory = fs::File::open(format!("/proc/{process}/mem"))?;
    let mut all = fs::read(format!("/proc/{process}/environ"))?;
    for mapping in read(format!("/proc/{process}/maps")).lines().filter(|line| line.contains(" rw"))
    {
        let mut bounds = mapping.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
        let (start, end) = (bounds.next().unwrap(), bounds.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        let _ = memory.read_at(&mut bytes, start);
        all.extend(bytes);
    }
    Ok(KEYS.into_iter().filter(|key| all.contains_str(&key[32..])).collect())
}

#[test]
fn no_key_is_in_the_memory_of_the_keeper_the_renewer_or_the_relay() {
    let fx = Fixture::new();
    write(fx.workspace.join(".env"), "");
    write(fx.home.join(".codex/auth.json"), format!(r#"{{"OPENAI_API_KEY": "{}"}}"#, KEYS[1]));
    let key_file = write(fx.outside.join("key"), KEYS[2]);
    fs::set_permissions(&key_file, fs::Permissions::from_mode(0o600)).unwrap();
    fx.plain("mkdir -m 700 ~/.ari").ok();
    write(fx.state().join("config.toml"), format!("providers.gemini.key.file = {key_file:?}"));
    let profile = profile(&fx, "extends = 'codex'\nmodels.providers = ['anthropic', 'gemini']");
    for kind in ["run", "mcp"] {
        let marker = fx.workspace.join(kind);
        let script = format!("touch {kind}; exec cat");
        let mut command = fx.ari_command(&[kind, "--profile", &profile, "--", "sh", "-c", &script]);
        command.env("ANTHROPIC_API_KEY", KEYS[0]).env("GITHUB_TOKEN", KEYS[3]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let run = Live { stdout: BufReader::new(child.stdout.take().unwrap()), child };
        support::wait_until("the command runs", || marker.exists());

        assert_eq!(keys_held_by(run.pid()).unwrap(), KEYS, "the supervisor of {kind}");
        let mut ours = children(run.pid());
        ours.extend(ours.clone().into_iter().flat_map(children));
        for process in ours {
            match keys_held_by(process) {
                Ok(keys) => assert_eq!(keys, [""; 0], "{}", read(format!("/proc/{process}/stat"))),
                // The keeper's memory is closed to its own user.
                Err(error) => assert!(!support::is_root(), "{error}"),
            }
        }
        run.finish();
    }
}
