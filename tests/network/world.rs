//! A small internet on loopback: a name server, a web site over HTTP and HTTPS, and a certificate
//! authority. Every name under `.test` leads to 127.0.0.1.

use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, ResourceRecord, TYPE};

use crate::mock_model::server::{Server, respond};
use crate::support::{Finished, Fixture, finish, read, write};

pub struct World {
    pub fx: Fixture,
    /// Serves the files in `site`, and sends back the body of a POST. `/` says hello.
    pub web: Server,
    pub site: PathBuf,
    /// The same site, for allowed.test and other.test.
    pub tls_port: u16,
    queries: Arc<Mutex<Vec<String>>>,
    dns_port: u16,
}

const SET_UP: &str = "
    cc -shared -fPIC -o shim.so shim.c
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.pem
    openssl req -x509 $key -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:allowed.test,DNS:other.test,DNS:localhost,IP:127.0.0.1";

impl World {
    pub fn new() -> Self {
        let fx = Fixture::new();
        write(fx.outside.join("shim.c"), include_str!("resolver_shim.c"));
        finish(fx.command("sh").args(["-ec", SET_UP]).current_dir(&fx.outside)).ok();
        fs::copy(fx.outside.join("ca.pem"), fx.workspace.join("ca.pem")).unwrap();
        let site = fx.outside.join("site");
        write(site.join("index.html"), "hello");
        let root = site.clone();
        let web = Server::start(move |seen, stream| {
            let path = root.join(&seen.target.split('?').next().unwrap()[1..]);
            match fs::read(&path).or_else(|_| fs::read(path.join("index.html"))) {
                _ if seen.method == "POST" => respond(stream, 200, "", &seen.body),
                Ok(content) => respond(stream, 200, "Content-Type: text/html\r\n", content),
                Err(_) => respond(stream, 404, "", ""),
            }
        });
        let (tls_port, queries) = (tls_before(&fx, web.port), Arc::default());
        let dns_port = name_server(Arc::clone(&queries));
        Self { fx, web, site, tls_port, queries, dns_port }
    }

    /// The names that the name server has been asked for.
    pub fn queries(&self) -> Vec<String> {
        self.queries.lock().unwrap().clone()
    }

    /// Makes a program on the host use this world's name server.
    pub fn join<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env("LD_PRELOAD", self.fx.outside.join("shim.so"));
        command.env("TEST_DNS_PORT", self.dns_port.to_string())
    }

    /// Scripts find the site's ports in `$HTTP` and `$TLS`.
    fn script(&self, script: &str) -> String {
        format!("export HTTP={} TLS={}\n{script}", self.web.port, self.tls_port)
    }

    pub fn plain(&self, script: &str) -> Finished {
        finish(self.join(self.fx.command("sh").args(["-ec", &self.script(script)])))
    }

    pub fn command(&self, flags: &[&str], script: &str) -> Command {
        let mut command = self.fx.confined_command(flags, &self.script(script));
        self.join(&mut command);
        command
    }

    /// With allowed.test open on every port. It leads to a private address, so that takes a rule too.
    pub fn allowed_command(&self, script: &str) -> Command {
        self.command(&["--allow-host", "allowed.test:*", "--allow-host", "127.0.0.1:*"], script)
    }

    pub fn allowed(&self, script: &str) -> Finished {
        finish(&mut self.allowed_command(script))
    }
}

fn name_server(queries: Arc<Mutex<Vec<String>>>) -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut buffer) {
            let mut reply = Packet::parse(&buffer[..length]).unwrap().into_reply();
            reply.set_flags(PacketFlag::RECURSION_AVAILABLE);
            let question = reply.questions[0].clone();
            queries.lock().unwrap().push(question.qname.to_string());
            if question.qtype == QTYPE::TYPE(TYPE::A) {
                let address = RData::A(Ipv4Addr::LOCALHOST.into());
                reply.answers.push(ResourceRecord::new(question.qname, CLASS::IN, 0, address));
            }
            socket.send_to(&reply.build_bytes_vec().unwrap(), client).unwrap();
        }
    });
    port
}

/// A port that speaks TLS with the site's certificate, and passes what it hears to `port`.
pub fn tls_before(fx: &Fixture, port: u16) -> u16 {
    let certificate = CertificateDer::from_pem_file(fx.outside.join("site.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(fx.outside.join("site.key")).unwrap();
    #[allow(deprecated)]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    serve_tcp(move |stream| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        runtime.block_on(async {
            stream.set_nonblocking(true)?;
            let acceptor = tokio_rustls::TlsAcceptor::from(config.clone());
            let mut outer = acceptor.accept(tokio::net::TcpStream::from_std(stream)?).await?;
            let mut inner = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut outer, &mut inner).await.map(drop)
        })
    })
}

pub fn serve_tcp(serve: impl Fn(TcpStream) -> std::io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream));
        }
    });
    port
}

pub fn python(code: &str) -> String {
    format!("/usr/bin/python3 - <<'END'\nimport os, socket, sys\n{code}\nEND\n")
}

/// The whole chain, as it is stored.
pub fn chain(fx: &Fixture) -> String {
    let segments =
        fs::read_dir(fx.state().join("audit")).unwrap().map(|entry| entry.unwrap().path());
    segments.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).map(read).collect()
}

/// The details of each event with this action.
pub fn events(fx: &Fixture, action: &str) -> Vec<Value> {
    let all = chain(fx);
    let all = all.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["action"] == action).map(|event| event["details"].clone()).collect()
}

/// What the last run's end event says of its network.
pub fn summary(fx: &Fixture) -> Value {
    events(fx, "run_ended").pop().unwrap()["network"].clone()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
