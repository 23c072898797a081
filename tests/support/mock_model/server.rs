//! A small HTTP/1.1 server on loopback that remembers its requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub method: String,
    /// The path and query.
    pub target: String,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Seen {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn key(&self) -> Option<String> {
        let names = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
        let value = names.iter().find_map(|name| self.header(name))?;
        Some(value.trim_start_matches("Bearer ").to_owned())
    }

    /// Null for a body that is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// Serves until the test process ends.
pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    /// An error from `answer` closes that connection.
    pub fn start(
        answer: impl Fn(&Seen, &mut TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let shared = Arc::new((server.seen.clone(), answer));
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || -> io::Result<()> {
                    stream.set_nodelay(true)?;
                    let mut reader = BufReader::new(stream.try_clone()?);
                    loop {
                        let request = read_request(&mut reader)?;
                        shared.0.lock().unwrap().push(request.clone());
                        shared.1(&request, &mut stream)?;
                        if request.header("connection") == Some("close") {
                            return Ok(());
                        }
                    }
                });
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    reader.lines().next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
}

fn read_request(reader: &mut impl BufRead) -> io::Result<Seen> {
    let first = read_line(reader)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let mut seen = Seen { method, target, ..Seen::default() };
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        seen.headers.push((name.to_ascii_lowercase(), value.trim().to_owned()));
    }
    if let Some(length) = seen.header("content-length") {
        reader.take(length.parse().map_err(io::Error::other)?).read_to_end(&mut seen.body)?;
    } else if seen.header("transfer-encoding").is_some() {
        loop {
            let size = u64::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?;
            reader.take(size).read_to_end(&mut seen.body)?;
            read_line(reader)?;
            if size == 0 {
                break;
            }
        }
    }
    Ok(seen)
}

/// `headers` is whole lines.
pub fn respond(
    stream: &mut TcpStream,
    status: u16,
    headers: &str,
    body: impl AsRef<[u8]>,
) -> io::Result<()> {
    let length = body.as_ref().len();
    let head = format!("HTTP/1.1 {status} Mock\r\n{headers}Content-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body.as_ref()].concat())
}

pub fn start_stream(stream: &mut TcpStream) -> io::Result<()> {
    stream.write_all(
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n",
    )
}

/// An empty chunk ends the stream.
pub fn send_chunk(stream: &mut TcpStream, text: impl AsRef<str>) -> io::Result<()> {
    let text = text.as_ref();
    stream.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())
}
