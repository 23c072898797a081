//! Signing with the user's key. The command supplies the object, and nothing else: the program, the
//! key and the format are those in git's settings at launch.

use std::io::{self, Write};
use std::process::Output;

use bstr::ByteSlice;
use serde_json::json;

use super::Git;
use super::helper::{Frame, Replies};
use crate::base::state::expand_tilde;
use crate::egress::credentials::programs;
use crate::egress::gate::{Gate, Rejection};
use crate::policy::credentials::GitRight;

/// `commit` or `tag`. A signature on any other text could log in, or vouch for a release.
pub fn kind_of(object: &[u8]) -> Option<&'static str> {
    let headers = object.split_once_str("\n\n").map_or(object, |(headers, _)| headers);
    let fields = Vec::from_iter(
        headers.split_str("\n").map(|line| line.split_once_str(" ").unwrap_or_default()),
    );
    let is_id = |id: &[u8]| matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
    let parents =
        fields.iter().skip(1).take_while(|(name, id)| *name == b"parent" && is_id(id)).count();
    match (&fields[..], fields.get(1 + parents..)?) {
        _ if object.contains(&0) => None,
        ([(b"tree", id), ..], [(b"author", _), (b"committer", _), ..]) if is_id(id) => {
            Some("commit")
        }
        ([(b"object", id), (b"type", _), (b"tag", _), (b"tagger", _), ..], _) if is_id(id) => {
            Some("tag")
        }
        _ => None,
    }
}

pub(super) async fn serve(
    gate: &Gate,
    git: &Git,
    as_ssh: bool,
    object: &[u8],
    replies: &mut Replies,
) -> Result<(), Rejection> {
    let refuse =
        |reason: &str, flag| Err(gate.refuse("sign", &"with your key", reason.into(), flag));
    if !git.rights.contains(&GitRight::Sign) {
        return refuse("this run may not sign", vec!["--git".into(), "sign".into()]);
    }
    let Some(kind) = kind_of(object) else {
        return refuse("only commits and tags are signed", Vec::new());
    };
    let format = git.settings().get("gpg.format").unwrap_or("openpgp");
    if as_ssh != (format == "ssh") {
        return refuse("gpg.format is not the one in your settings at launch", Vec::new());
    }
    let failed =
        |error: io::Error| Rejection { status: 502, message: format!("cannot sign: {error}") };
    let signed =
        if as_ssh { with_ssh(git, object).await } else { with_gpg(git, format, object).await };
    let Output { status, stdout, stderr } = signed.map_err(failed)?;
    if status.success() {
        gate.tally.event(
            "git_signed",
            json!({"kind": kind, "object": crate::audit::fingerprint(object)}),
        );
    }
    let code = [u8::from(!status.success())];
    for (frame, bytes) in
        [(Frame::Output, &stdout[..]), (Frame::Errors, &stderr), (Frame::Exit, &code)]
    {
        replies.send(frame, bytes).await.map_err(failed)?;
    }
    Ok(())
}

async fn with_gpg(git: &Git, format: &str, object: &[u8]) -> io::Result<Output> {
    let settings = git.settings();
    let usual =
        if format == "x509" { "gpgsm" } else { settings.get("gpg.program").unwrap_or("gpg") };
    let program = settings.get(&format!("gpg.{format}.program")).unwrap_or(usual);
    let mut command = git.programs.command(expand_tilde(program.into()));
    let address = settings.get("user.email").map(|address| format!("<{address}>"));
    match settings.get("user.signingkey").or(address.as_deref()) {
        Some(key) => command.args(["--status-fd=2", "-bsau", key]),
        None => command.args(["--status-fd=2", "-bsa"]),
    };
    programs::output(command, object).await
}

/// Through files, as git does it: other signers than ssh-keygen take nothing else.
async fn with_ssh(git: &Git, object: &[u8]) -> io::Result<Output> {
    let settings = git.settings();
    let key = match (settings.get("user.signingkey"), settings.get("gpg.ssh.defaultkeycommand")) {
        (Some(key), _) => key.to_owned(),
        (None, Some(line)) => {
            let keys = programs::output(git.programs.shell(line), b"").await?.stdout;
            let first = keys.lines().next().unwrap_or_default().to_str_lossy();
            format!("key::{}", first.trim_start_matches("key::"))
        }
        (None, None) => return Err(io::Error::other("set user.signingKey in git's settings")),
    };
    let folder = tempfile::Builder::new().prefix("sign-").tempdir_in(&git.programs.folder)?;
    let write = |name: &str, bytes: &[u8]| {
        let path = folder.path().join(name);
        std::fs::File::create_new(&path)?.write_all(bytes).map(|()| path)
    };
    let program = settings.get("gpg.ssh.program").unwrap_or("ssh-keygen");
    let mut command = git.programs.command(expand_tilde(program.into()));
    command.args(["-Y", "sign", "-n", "git", "-f"]);
    match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
        Some(public) => command.arg(write("key.pub", public.as_bytes())?).arg("-U"),
        None => command.arg(expand_tilde(key.as_str().into())),
    };
    command.arg(write("object", object)?);
    let output = programs::output(command, b"").await?;
    let stdout = std::fs::read(folder.path().join("object.sig")).unwrap_or_default();
    Ok(Output { stdout, ..output })
}
