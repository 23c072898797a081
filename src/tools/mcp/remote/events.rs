//! Server-sent events.

use std::time::Duration;

#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    data: Vec<u8>,
    /// A line may end in CR, LF or both.
    after_return: bool,
    /// From where the stream can be resumed.
    pub last_id: Option<String>,
    /// How long the server wants us to wait before that.
    pub retry: Option<Duration>,
}

impl Events {
    /// The data of each event that `chunk` completes.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut complete = Vec::new();
        while !chunk.is_empty() {
            if std::mem::take(&mut self.after_return) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let Some(end) = memchr::memchr2(b'\r', b'\n', chunk) else { break };
            self.line.extend(&chunk[..end]);
            (self.after_return, chunk) = (chunk[end] == b'\r', &chunk[end + 1..]);
            complete.extend(self.end_line());
        }
        self.line.extend(chunk);
        complete
    }

    pub fn held_bytes(&self) -> usize {
        self.line.len() + self.data.len()
    }

    /// Forgets half an event, as a resumed stream sends it again.
    pub fn restart(&mut self) {
        (self.line, self.data, self.after_return) = Default::default();
    }

    fn end_line(&mut self) -> Option<Vec<u8>> {
        let line = std::mem::take(&mut self.line);
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        let text = |value: &[u8]| String::from_utf8_lossy(value).trim().to_owned();
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend(data);
        } else if let Some(id) = line.strip_prefix(b"id:") {
            self.last_id = Some(text(id));
        } else if let Some(millis) = line.strip_prefix(b"retry:") {
            self.retry = text(millis).parse().ok().map(Duration::from_millis);
        }
        let data = line.is_empty().then(|| std::mem::take(&mut self.data));
        data.filter(|data| !data.trim_ascii().is_empty())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stream_may_start_with_a_byte_order_mark() {
        assert_eq!(super::Events::default().feed("\u{feff}data:1\n\n".as_bytes()), [b"1"]);
    }

    #[test]
    fn events_are_found_wherever_the_chunks_end() {
        let stream = b": hi\r\nid: 7\r\ndata:\r\n\r\nevent: message\rdata:{\r\ndata:}\r\n\r\ndata:1\n\ndata:2";
        for size in 1..stream.len() {
            let mut events = super::Events::default();
            let found: Vec<_> = stream.chunks(size).flat_map(|chunk| events.feed(chunk)).collect();
            assert_eq!(found, [&b"{}"[..], b"1"], "{size}");
            assert_eq!(events.last_id.as_deref(), Some("7"));
        }
    }
}
