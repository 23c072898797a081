//! Package managers keep their mirror and their token in one file. The command needs the first.

use std::path::Path;

use crate::base::files::Files;
use crate::base::redact;

const MAX_BYTES: u64 = 1 << 20;
const CREDENTIAL_WORDS: [&str; 8] =
    ["auth", "token", "password", "passwd", "secret", "key", "credential", "otp"];

/// The file without any line that may hold a credential.
pub fn read(files: &Files, path: &Path) -> Option<Vec<u8>> {
    if let Some(copy) = files.login_copies.get(path) {
        return Some(copy.clone());
    }
    let path = files.on_host(path);
    path.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES)?;
    Some(without_credentials(&std::fs::read_to_string(path).ok()?).into_bytes())
}

fn without_credentials(text: &str) -> String {
    // A value that spans lines cannot be judged line by line.
    if text.contains("\"\"\"") || text.contains("'''") {
        return String::new();
    }
    let mut in_environment_table = false;
    let is_harmless = |line: &&str| {
        let lower = line.trim().to_ascii_lowercase();
        if lower.starts_with('[') {
            in_environment_table = lower.starts_with("[env");
            return true;
        }
        !in_environment_table
            && !lower.starts_with(['#', ';'])
            && !CREDENTIAL_WORDS.iter().any(|word| lower.contains(word))
            && !lower.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
            && redact::text(line) == **line
    };
    text.split_inclusive('\n').filter(is_harmless).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_mirror_stays_and_credentials_go() {
        let text = "registry=https://mirror.example/\r\n//mirror.example/:_authToken=abc\r\n\
                    # was hunter2\nindex-url = https://me:abc@mirror.example\n[env]\nDB = \"abc\"\n[build]\njobs = 2\n";
        let kept = "registry=https://mirror.example/\r\n[env]\n[build]\njobs = 2\n";
        assert_eq!(super::without_credentials(text), kept);
    }
}
