//! What must hold of the content checks for secret files, for any input.

use ari_supervise::protect::secrets::content::{Check, variable_names};

const TOKEN: &str = "ghp_q7Zk2Lm9Xw4Rt8Vb1Nc6Hs3JpD5fG0yUe2Ka";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIHq7Zk2Lm9Xw4Rt8Vb1Nc6Hs3JpD5fG0yUe2KaT9\n\
                   -----END PRIVATE KEY-----";

/// What is shown is harmless itself, and no text around a token or a key lets it through.
pub fn secret_files(data: &[u8]) {
    for name in variable_names(data) {
        assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'), "{name}");
    }
    let text = String::from_utf8_lossy(data);
    let around = |secret: &str| format!("{text}\n{secret}\n{text}").into_bytes();
    // A longer file is looked at in part only.
    let is_short = around(KEY).len() < 64 << 10;
    for check in
        [Check::PrivateKey, Check::KeyAlone, Check::BareKey, Check::Settings, Check::Config]
    {
        if let Some(shown) = check.inspect(data).and_then(|finding| finding.shown) {
            assert!(shown.len() > 64 << 10 || check.inspect(&shown).is_none());
        }
        assert!(!is_short || check.inspect(&around(KEY)).unwrap().shown.is_none());
    }
    for check in [Check::Settings, Check::Config].into_iter().filter(|_| is_short) {
        let shown = check.inspect(&around(TOKEN)).unwrap().shown.unwrap_or_default();
        assert!(!String::from_utf8_lossy(&shown).contains(TOKEN) || text.contains(TOKEN));
    }
}
