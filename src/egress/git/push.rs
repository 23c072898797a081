//! Git's wire protocol, as far as a push is judged by it. It does no I/O, and refuses whatever git
//! itself would not send.

use bstr::ByteSlice;

/// About 9,000 refs.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_PACKET: usize = 65520;
pub const FLUSH: &[u8] = b"0000";

/// What a client sends before its pack.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Push {
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    capabilities: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Update {
    /// In hex. `None` for a ref that the remote does not have, which the remote checks.
    pub old: Option<String>,
    /// `None` deletes it.
    pub new: Option<String>,
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is cut short")]
    Incomplete,
    #[error("it is not a push as git sends one; a signed push (--signed) is not carried")]
    Malformed,
    #[error("it names too many refs; push them in parts")]
    TooLarge,
}

/// The next packet, or `None` for a flush.
fn packet<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Unreadable> {
    let mut length = [0; 2];
    let digits = bytes.get(..4).ok_or(Unreadable::Incomplete)?;
    hex::decode_to_slice(digits, &mut length).map_err(|_| Unreadable::Malformed)?;
    let length = match usize::from(u16::from_be_bytes(length)) {
        0 => 4,
        length @ 5..=MAX_PACKET => length,
        _ => return Err(Unreadable::Malformed),
    };
    let (whole, rest) = bytes.split_at_checked(length).ok_or(Unreadable::Incomplete)?;
    *bytes = rest;
    Ok((length > 4).then(|| whole[4..].strip_suffix(b"\n").unwrap_or(&whole[4..])))
}

fn until_flush<'a>(bytes: &mut &'a [u8]) -> Result<Vec<&'a [u8]>, Unreadable> {
    std::iter::from_fn(|| packet(bytes).transpose()).collect()
}

impl Push {
    /// `bytes` may go on into the pack.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        Self::parse_within(&bytes[..bytes.len().min(MAX_BYTES)]).map_err(|error| match error {
            Unreadable::Incomplete if bytes.len() >= MAX_BYTES => Unreadable::TooLarge,
            error => error,
        })
    }

    fn parse_within(mut bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut push = Self::default();
        let text = |line: &[u8]| {
            let text = line.to_str().ok().filter(|text| !text.contains(char::is_control));
            text.map(str::to_owned).ok_or(Unreadable::Malformed)
        };
        for mut line in until_flush(&mut bytes)? {
            if line.strip_prefix(b"shallow ").is_some_and(|id| object_id(id).is_ok()) {
                continue;
            }
            if let Some((update, rest)) =
                line.split_once_str("\0").filter(|_| push.updates.is_empty())
            {
                push.capabilities = text(rest)?.split(' ').map(str::to_owned).collect();
                line = update;
            }
            let [old, new, name] = Vec::from_iter(line.split_str(" "))[..] else {
                return Err(Unreadable::Malformed);
            };
            if old.len() != new.len() {
                return Err(Unreadable::Malformed);
            }
            push.updates.push(Update {
                old: object_id(old)?,
                new: object_id(new)?,
                name: text(name)?,
            });
        }
        if push.has("push-options") {
            push.options =
                until_flush(&mut bytes)?.into_iter().map(text).collect::<Result<_, _>>()?;
        }
        Ok(push)
    }

    /// Git also takes `name=value` for `name`.
    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|it| it.split('=').next() == Some(capability))
    }

    /// The report of a server that has refused every update.
    pub fn refusal(&self, reason: &str) -> Vec<u8> {
        let line = |text: &[u8]| [format!("{:04x}", text.len() + 4).as_bytes(), text].concat();
        let mut report = line(b"unpack ok\n");
        for Update { name, .. } in &self.updates {
            report.extend(line(format!("ng {name:.4096} {reason:.4096}\n").as_bytes()));
        }
        report.extend(FLUSH);
        if !self.has("side-band-64k") {
            return report;
        }
        let parts = report.chunks(MAX_PACKET - 5).flat_map(|part| line(&[&[1], part].concat()));
        parts.chain(FLUSH.iter().copied()).collect()
    }
}

fn object_id(text: &[u8]) -> Result<Option<String>, Unreadable> {
    let is_hex = text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if !is_hex || !matches!(text.len(), 40 | 64) {
        return Err(Unreadable::Malformed);
    }
    Ok(text.iter().any(|digit| *digit != b'0').then(|| text.to_str_lossy().into()))
}

/// A remote's `HEAD`. An empty repository shows neither part.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub branch: Option<String>,
    pub id: Option<String>,
}

impl Head {
    /// Reads the start of what `git-upload-pack` advertises.
    pub fn parse(mut bytes: &[u8]) -> Result<Self, Unreadable> {
        let mut first = packet(&mut bytes)?;
        if first.is_some_and(|line| line.starts_with(b"# service=")) {
            until_flush(&mut bytes)?;
            first = packet(&mut bytes)?;
        }
        let Some(line) = first else { return Ok(Self::default()) };
        let (reference, capabilities) = line.split_once_str("\0").ok_or(Unreadable::Malformed)?;
        let branch = capabilities.fields().find_map(|it| it.strip_prefix(b"symref=HEAD:"));
        let id = reference.strip_suffix(b" HEAD").map(object_id).transpose()?.flatten();
        Ok(Self { branch: branch.map(|name| name.to_str_lossy().into()), id })
    }
}
