//! Private keys, in the forms that tools save them in.

/// What starts a private key that is not PEM: PuTTY's, age's, and ssh.com's.
const MARKS: [&str; 3] =
    ["PuTTY-User-Key-File-", "AGE-SECRET-KEY-1", "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY"];
/// How a PEM label ends: `RSA PRIVATE KEY`, `PGP PRIVATE KEY BLOCK`, and OpenVPN's shared key.
const LABELS: [&str; 3] = ["PRIVATE KEY", "PRIVATE KEY BLOCK", "Static key V1"];
/// The start of the object ids of PKCS #5 and #12, which say how a key is encrypted.
const PKCS: [u8; 7] = [0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01];

pub fn holds_private_key(bytes: &[u8], text: &str) -> bool {
    let is_json_web_key =
        || text.contains("\"kty\"") && ["\"d\"", "\"k\""].iter().any(|field| text.contains(field));
    is_pem_key(text)
        || MARKS.iter().any(|mark| text.lines().any(|line| line.starts_with(mark)))
        || is_json_web_key()
        || is_der_key(bytes)
        // OpenPGP's secret-key packet, in the old and the new framing (RFC 9580, 4.2).
        || matches!(bytes, [0x94 | 0xc5, _, 4..=6, ..] | [0x95 | 0xc5, _, _, 4..=6, ..])
}

/// A label alone, as a parser's source or a template has it, is no key.
fn is_pem_key(text: &str) -> bool {
    text.split("-----BEGIN ").skip(1).any(|block| {
        let Some((label, rest)) = block.split_once("-----") else { return false };
        let body = rest.split_once("-----END").map_or(rest, |(body, _)| body);
        let starts_a_line = body.trim_start_matches(' ').starts_with(['\n', '\r', '\\']);
        let mut words = body.split(|c: char| !c.is_ascii_alphanumeric() && c != '+' && c != '/');
        LABELS.iter().any(|known| label.ends_with(known))
            && words.any(|word| word.len() >= if starts_a_line { 4 } else { 40 })
            && (body.len() > 200 || !super::values::is_placeholder(body.replace("\\n", "").trim()))
    })
}

/// PKCS #1, #8 and #12 and SEC 1 open with a version, and an encrypted key with its cipher.
/// Certificates, requests and public keys open otherwise.
fn is_der_key(bytes: &[u8]) -> bool {
    fn inside_sequence(bytes: &[u8]) -> Option<&[u8]> {
        match bytes {
            [0x30, 0..=0x7f, rest @ ..] => Some(rest),
            [0x30, length @ 0x80..=0x83, rest @ ..] => rest.get(usize::from(length & 3)..),
            _ => None,
        }
    }
    let Some(inside) = inside_sequence(bytes) else { return false };
    let cipher = inside_sequence(inside).and_then(|id| id.get(2..)?.strip_prefix(&PKCS));
    matches!(inside, [2, 1, 0 | 1 | 3, ..]) || matches!(cipher, Some([5 | 12, ..]))
}

/// Random bytes, as many as a cipher takes.
pub fn is_raw_key(bytes: &[u8]) -> bool {
    [16, 24, 32, 48, 64].contains(&bytes.len()) && str::from_utf8(bytes).is_err()
}
