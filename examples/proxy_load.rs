//! The server and the clients of benches/bench_proxy.py.
//!
//! A client prints one figure. It tunnels through `$https_proxy` if that is set.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use ari_supervise::egress::model::client::crypto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection, StreamOwned};

const SITE: &str = "bench.test:443";
const PERIOD: Duration = Duration::from_millis(500);
const CLIENTS: usize = 16;
const AT_ONCE: usize = 1000;
const CHUNKS: usize = 200;
const KEPT_REQUESTS: usize = 2000;

fn main() -> io::Result<()> {
    let figure = match env::args().nth(1).unwrap_or_default().as_str() {
        "serve" => return serve(),
        "connections" => connections_per_second(),
        "bulk" => megabytes_per_second()?,
        "chunks" => median_delay_ms(request("GET /chunks", SITE, open()?)?)?,
        "model-chunks" => model_delay_ms()?,
        "tls-requests" => kept_request_ms()?,
        "tls-bulk" => rate_of(secure_request("/bulk", open_tls()?)?)?,
        "many" => answered_at_once(),
        _ => return Err(io::Error::other("no such measurement")),
    };
    println!("{figure}");
    Ok(())
}

fn now_ns() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos()
}

fn read_head(stream: &mut impl Read) -> io::Result<String> {
    let (mut head, mut buffer) = (String::new(), [0; 2048]);
    while !head.contains("\r\n\r\n") {
        match stream.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => head += &String::from_utf8_lossy(&buffer[..count]),
        }
    }
    Ok(head)
}

/// Has a thread for each connection that can be open at once.
fn serve() -> io::Result<()> {
    let listener = TcpListener::bind("0.0.0.0:443")?;
    println!("listening");
    thread::scope(|scope| {
        for _ in 0..AT_ONCE + CLIENTS {
            scope.spawn(|| listener.incoming().flatten().for_each(|stream| drop(answer(stream))));
        }
    });
    Ok(())
}

fn answer_tls(stream: TcpStream) -> Result<(), Box<dyn std::error::Error>> {
    let chain = vec![CertificateDer::from_pem_file("../site.pem")?];
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file("../site.key")?)?;
    stream.set_nodelay(true)?;
    let mut stream = StreamOwned::new(ServerConnection::new(Arc::new(config))?, stream);
    while !read_head(&mut stream)?.starts_with("GET /bulk") {
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    }
    // Like an archive, so that the search for the secret has real work.
    let mut block = vec![0; 1 << 20];
    getrandom::fill(&mut block)?;
    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000000000\r\n\r\n")?;
    loop {
        stream.write_all(&block)?;
    }
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    let mut first = [0];
    if stream.peek(&mut first)? == 1 && first == [0x16] {
        return answer_tls(stream).map_err(|error| io::Error::other(error.to_string()));
    }
    match read_head(&mut stream)?.split(' ').nth(1) {
        Some("/small") => stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"),
        Some("/bulk") => {
            let block = vec![b'x'; 1 << 20];
            loop {
                stream.write_all(&block)?;
            }
        }
        _ => {
            stream.set_nodelay(true)?;
            stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
            for _ in 0..CHUNKS {
                thread::sleep(Duration::from_millis(1));
                stream.write_all(format!("data: {}\n\n", now_ns()).as_bytes())?;
            }
            Ok(())
        }
    }
}

/// The first hop, and the CONNECT request for it if it is a proxy.
fn first_hop() -> &'static (SocketAddr, Option<String>) {
    static HOP: OnceLock<(SocketAddr, Option<String>)> = OnceLock::new();
    let resolve = |name: &str| name.to_socket_addrs().unwrap().find(SocketAddr::is_ipv4).unwrap();
    HOP.get_or_init(|| {
        let Ok(url) = env::var("https_proxy") else { return (resolve(SITE), None) };
        let url = url.trim_start_matches("http://").trim_end_matches('/');
        let (login, proxy) = url.rsplit_once('@').unwrap_or(("", url));
        let mut connect = format!("CONNECT {SITE} HTTP/1.1\r\nHost: {SITE}\r\n");
        if !login.is_empty() {
            connect += &format!("Proxy-Authorization: Basic {}\r\n", base64(login));
        }
        // srt starts the command before its proxy listens.
        for _ in (0..200).take_while(|_| TcpStream::connect(resolve(proxy)).is_err()) {
            thread::sleep(Duration::from_millis(10));
        }
        (resolve(proxy), Some(connect + "\r\n"))
    })
}

fn base64(text: &str) -> String {
    let digits: Vec<char> =
        ('A'..='Z').chain('a'..='z').chain('0'..='9').chain(['+', '/']).collect();
    let group = |bytes: &[u8]| {
        let bits = (0..3).fold(0, |bits, i| bits << 8 | usize::from(*bytes.get(i).unwrap_or(&0)));
        let digit =
            |i: usize| if i > bytes.len() { '=' } else { digits[bits >> (18 - 6 * i) & 63] };
        (0..4).map(digit).collect::<String>()
    };
    text.as_bytes().chunks(3).map(group).collect()
}

fn open() -> io::Result<TcpStream> {
    let (address, connect) = first_hop();
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    if let Some(connect) = connect {
        stream.write_all(connect.as_bytes())?;
        let head = read_head(&mut stream)?;
        if !head.contains(" 200") {
            return Err(io::Error::other(head));
        }
    }
    Ok(stream)
}

fn request(start: &str, host: &str, mut stream: TcpStream) -> io::Result<TcpStream> {
    stream.write_all(format!("{start} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())?;
    Ok(stream)
}

fn fetch_small(stream: TcpStream) -> bool {
    let mut reply = String::new();
    let read = request("GET /small", SITE, stream).and_then(|mut s| s.read_to_string(&mut reply));
    read.is_ok() && reply.ends_with("ok")
}

fn connections_per_second() -> f64 {
    assert!(fetch_small(open().unwrap()));
    let start = Instant::now();
    let client = move || {
        let tries = std::iter::repeat_with(|| open().is_ok_and(fetch_small));
        tries.take_while(|_| start.elapsed() < PERIOD).filter(|answered| *answered).count()
    };
    let clients: Vec<_> = (0..CLIENTS).map(|_| thread::spawn(client)).collect();
    clients.into_iter().map(|c| c.join().unwrap()).sum::<usize>() as f64 / PERIOD.as_secs_f64()
}

fn megabytes_per_second() -> io::Result<f64> {
    rate_of(request("GET /bulk", SITE, open()?)?)
}

fn open_tls() -> io::Result<impl Read + Write> {
    let mut roots = rustls::RootCertStore::empty();
    let trusted = CertificateDer::pem_file_iter(env::var("SSL_CERT_FILE").unwrap()).unwrap();
    roots.add_parsable_certificates(trusted.flatten());
    let config =
        ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
    let config = Arc::new(config.unwrap().with_root_certificates(roots).with_no_client_auth());
    let (tls, stream) = (ClientConnection::new(config, "bench.test".try_into().unwrap()), open()?);
    stream.set_nodelay(true)?;
    Ok(StreamOwned::new(tls.map_err(io::Error::other)?, stream))
}

fn secure_request<S: Write>(path: &str, mut stream: S) -> io::Result<S> {
    let login = format!("Authorization: Bearer {}", env::var("TOKEN").unwrap_or_default());
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: {SITE}\r\n{login}\r\n\r\n").as_bytes())?;
    Ok(stream)
}

/// The median, on one connection.
fn kept_request_ms() -> io::Result<f64> {
    let (mut stream, mut times) = (open_tls()?, Vec::new());
    for _ in 0..KEPT_REQUESTS {
        let start = Instant::now();
        assert!(
            read_head(&mut secure_request("/small", &mut stream)?)?.starts_with("HTTP/1.1 200")
        );
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times[KEPT_REQUESTS / 2].as_secs_f64() * 1e3)
}

fn rate_of(mut stream: impl Read) -> io::Result<f64> {
    let (start, mut buffer, mut total) = (Instant::now(), vec![0; 1 << 20], 0);
    while start.elapsed() < PERIOD {
        total += stream.read(&mut buffer)?;
    }
    Ok(total as f64 / 1e6 / start.elapsed().as_secs_f64())
}

fn median_delay_ms(stream: TcpStream) -> io::Result<f64> {
    let mut delays = Vec::new();
    for line in BufReader::new(stream).lines() {
        let sent = line?.strip_prefix("data: ").and_then(|sent| sent.parse::<u128>().ok());
        delays.extend(sent.map(|sent| now_ns() - sent));
    }
    assert_eq!(delays.len(), CHUNKS);
    delays.sort_unstable();
    Ok(delays[CHUNKS / 2] as f64 / 1e6)
}

fn model_delay_ms() -> io::Result<f64> {
    let (url, key) = (env::var("OPENAI_BASE_URL").unwrap(), env::var("OPENAI_API_KEY").unwrap());
    let (host, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let mut stream = TcpStream::connect(host)?;
    let headers = format!("Authorization: Bearer {key}\r\nConnection: close\r\nContent-Length: 2");
    stream.write_all(
        format!("POST /{path}/responses HTTP/1.1\r\n{headers}\r\n\r\n{{}}").as_bytes(),
    )?;
    median_delay_ms(stream)
}

/// Holds them all open for a moment, so that the proxy's memory can be read.
fn answered_at_once() -> f64 {
    let streams: Vec<_> = (0..AT_ONCE).map_while(|_| open().ok()).collect();
    thread::sleep(Duration::from_millis(300));
    streams.into_iter().map(fetch_small).filter(|answered| *answered).count() as f64
}
