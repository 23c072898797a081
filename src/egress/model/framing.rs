//! Cuts a reply into its JSON objects as it passes, whatever frames them: one object, an array or
//! lines of them, server-sent events, or Amazon's binary event stream.

/// A longer object is passed on unread, and its tokens are estimated.
const MAX_HELD_BYTES: usize = 64 << 20;
/// An Amazon message opens with its length, its headers' length and a checksum, and ends in another.
const AMAZON_PRELUDE: usize = 12;
const AMAZON_CHECKSUM: usize = 4;

#[derive(Clone, Copy)]
enum Format {
    Json,
    Events,
    Amazon,
}

#[derive(Default)]
pub struct Framing {
    /// Decided by the first byte, since servers are careless with `Content-Type`.
    format: Option<Format>,
    /// The unfinished line or message.
    held: Vec<u8>,
    after_carriage_return: bool,
    objects: Objects,
}

impl Framing {
    pub fn feed(&mut self, mut chunk: &[u8], found: &mut impl FnMut(&[u8])) {
        while self.format.is_none()
            && let Some((first, rest)) = chunk.split_first()
        {
            match first {
                b'{' | b'[' => self.format = Some(Format::Json),
                0 | 1 => self.format = Some(Format::Amazon),
                // A byte order mark, or blank space.
                0xef | 0xbb | 0xbf | b' ' | b'\t' | b'\r' | b'\n' => chunk = rest,
                _ => self.format = Some(Format::Events),
            }
        }
        match self.format {
            Some(Format::Json) => self.objects.feed(chunk, found),
            Some(Format::Events) => self.feed_events(chunk, found),
            Some(Format::Amazon) => self.feed_amazon(chunk, found),
            None => {}
        }
    }

    /// Returns whether every object was whole.
    pub fn finish(mut self, found: &mut impl FnMut(&[u8])) -> bool {
        if matches!(self.format, Some(Format::Events)) {
            self.feed_events(b"\n\n\n", found);
        }
        !self.objects.lost && self.objects.depth == 0 && self.held.is_empty()
    }

    /// A line ends in CR, LF or both. An event's `data` lines are one text, up to a blank line.
    fn feed_events(&mut self, mut chunk: &[u8], found: &mut impl FnMut(&[u8])) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) {
            hold(&mut self.held, &chunk[..end]);
            let ends_pair = self.after_carriage_return && chunk[end] == b'\n';
            if let Some(data) = self.held.strip_prefix(b"data:") {
                self.objects.feed(data, found);
            } else if self.held.is_empty() && !ends_pair {
                self.objects.restart();
            }
            self.held.clear();
            self.after_carriage_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
        }
        hold(&mut self.held, chunk);
    }

    fn feed_amazon(&mut self, chunk: &[u8], found: &mut impl FnMut(&[u8])) {
        hold(&mut self.held, chunk);
        let number = |bytes: &[u8]| Some(u32::from_be_bytes(*bytes.first_chunk()?) as usize);
        let mut rest = &self.held[..];
        while let Some(length) = number(rest).filter(|length| *length > AMAZON_PRELUDE)
            && let Some((message, after)) = rest.split_at_checked(length)
        {
            let start = AMAZON_PRELUDE + number(&message[4..]).unwrap_or(0);
            message.get(start..length - AMAZON_CHECKSUM).into_iter().for_each(&mut *found);
            rest = after;
        }
        self.held.drain(..self.held.len() - rest.len());
    }
}

/// Finds the outermost objects in JSON text by their braces.
#[derive(Default)]
struct Objects {
    held: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// An object broke off.
    lost: bool,
}

impl Objects {
    fn feed(&mut self, chunk: &[u8], found: &mut impl FnMut(&[u8])) {
        let (mut start, mut at) = (0, 0);
        while let Some(byte) = chunk.get(at) {
            at += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string => {
                    at += memchr::memchr2(b'"', b'\\', &chunk[at..]).unwrap_or(chunk.len() - at);
                }
                b'{' => {
                    start = if self.depth == 0 { at - 1 } else { start };
                    self.depth += 1;
                }
                b'}' if self.depth > 1 => self.depth -= 1,
                b'}' if self.depth == 1 => {
                    self.depth = 0;
                    hold(&mut self.held, &chunk[start..at]);
                    found(&self.held);
                    self.held.clear();
                }
                _ => {}
            }
        }
        if self.depth > 0 {
            hold(&mut self.held, &chunk[start..]);
        }
    }

    fn restart(&mut self) {
        if self.depth > 0 {
            *self = Self { lost: true, ..Self::default() };
        }
    }
}

fn hold(held: &mut Vec<u8>, bytes: &[u8]) {
    let room = MAX_HELD_BYTES - held.len();
    held.extend_from_slice(&bytes[..bytes.len().min(room)]);
}
