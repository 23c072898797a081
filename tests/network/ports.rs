//! The host's loopback, servers inside, Unix sockets, and `allow`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Stdio;

use ari_supervise::keeper::linux::GATEWAY;

use crate::mock_model::server::{Server, respond};
use crate::support::{Fixture, finish, finished, free_port, has_namespaces, wait_until};
use crate::world::{World, assert_has, chain, events, python};

fn hello_server() -> Server {
    Server::start(|_, stream| respond(stream, 200, "", "hello"))
}

#[test]
fn allow_port_opens_that_port_of_the_host_only() {
    let (fx, open, closed) = (Fixture::new(), hello_server(), hello_server());
    let flags = ["--allow-port", &open.port.to_string()];
    for host in ["127.0.0.1", "localhost", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
        let script = format!("curl -sS --noproxy '*' {host}:{}", open.port);
        assert_eq!(fx.confined_with(&flags, &script).ok().stdout, "hello");
    }
    let script = format!("curl -sS {}", closed.url());
    assert_eq!(fx.confined_with(&flags, &script).code, 7);
    assert!(closed.requests().is_empty());
    assert_has(&chain(&fx), &format!(r#"["--allow-port","{}"]"#, closed.port));
    assert_eq!(fx.plain(&script).stdout, "hello");
}

#[test]
fn an_allowed_port_with_no_server_refuses_the_connection_itself() {
    let port = free_port().to_string();
    let script = python(&format!("socket.create_connection(('127.0.0.1', {port}))"));
    let run = Fixture::new().confined_with(&["--allow-port", &port], &script);
    assert_has(&run.stderr, "ConnectionRefusedError");
}

#[test]
fn another_address_with_the_proxys_port_is_refused() {
    let script = python(&format!("socket.create_connection(('127.0.0.2', {}))", GATEWAY.port()));
    assert_has(&Fixture::new().confined(&script).stderr, "ConnectionRefusedError");
}

#[test]
fn no_datagram_reaches_the_host() {
    let (fx, socket) = (Fixture::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let port = socket.local_addr().unwrap().port().to_string();
    let send = |word| {
        python(&format!(
            "socket.socket(type=socket.SOCK_DGRAM).sendto(b'{word}', ('127.0.0.1', {port}))"
        ))
    };
    fx.confined_with(&["--allow-port", &port], &send("inside"));
    fx.plain(&send("plain")).ok();
    let mut first = [0; 5];
    socket.recv(&mut first).unwrap();
    assert_eq!(&first, b"plain");
}

#[test]
fn servers_inside_can_use_any_port() {
    if !has_namespaces() {
        // The ports are the host's own, "any address" is 127.0.0.1, and there is no UDP.
        let script = python(
            "server = socket.create_server(('', 0)); print(server.getsockname()[0], flush=True)
socket.create_connection(server.getsockname()).send(b'tcp'); print(server.accept()[0].recv(9), flush=True)
socket.socket(type=socket.SOCK_DGRAM).bind(('', 5353))",
        );
        let run = Fixture::new().confined(&script);
        assert_eq!(run.stdout, "127.0.0.1\nb'tcp'\n");
        return assert_has(&run.stderr, "a run has no UDP");
    }
    let script = python(&format!(
        "for port in 0, 53, 80, 443, 3128, 8080, {}:
    with socket.create_server(('', port)) as server:
        socket.create_connection(('127.0.0.2', server.getsockname()[1])).send(b'tcp')
        assert server.accept()[0].recv(9) == b'tcp'
    for host in '', '127.0.0.1':
        with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=socket.SOCK_DGRAM) as client:
            server.bind((host, port)); server.settimeout(30)
            client.connect(('127.0.0.1', server.getsockname()[1])); client.send(b'udp')
            assert server.recv(9) == b'udp'",
        GATEWAY.port()
    ));
    for flags in [&[][..], &["--allow-host", "allowed.test"]] {
        Fixture::new().confined_with(flags, &script).ok();
    }
}

#[test]
fn clients_of_the_proxy_reach_servers_inside_directly() {
    let script = python(
        "import http.server, subprocess, threading
server = http.server.HTTPServer(('', 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in 'localhost', '127.0.0.1', '0.0.0.0', 'app.localhost':
    subprocess.run(['curl', '-sSf', f'{host}:{server.server_port}'], check=True)",
    );
    let run = Fixture::new().confined(&script).ok();
    assert!(!run.stderr.contains("denied"), "{run:?}");
}

#[test]
fn publish_opens_that_port_inside_only() {
    let (fx, published, private) = (Fixture::new(), free_port(), free_port());
    let script = python(&format!(
        "servers = [socket.create_server(('127.0.0.1', port)) for port in ({published}, {private})]
open('ready', 'w').close()
client = servers[0].accept()[0]; client.send(client.recv(9).upper())"
    ));
    let mut run =
        fx.confined_command(&["--publish", &published.to_string()], &script).spawn().unwrap();
    wait_until("the servers listen", || fx.workspace.join("ready").exists());
    // Without namespaces the host reaches every server inside.
    assert_eq!(TcpStream::connect(("127.0.0.1", private)).is_err(), has_namespaces());
    let mut stream = TcpStream::connect(("127.0.0.1", published)).unwrap();
    stream.write_all(b"hello").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert_eq!(answer, "HELLO");
    assert!(run.wait().unwrap().success());
}

#[test]
fn publishing_a_port_that_is_taken_refuses_the_run() {
    let port = hello_server().port.to_string();
    let run = Fixture::new().confined_with(&["--publish", &port], "true");
    assert_eq!(run.code, 125);
    assert_has(&run.stderr, &format!("port {port}"));
}

#[test]
fn a_unix_socket_of_the_host_needs_allow_socket() {
    let fx = Fixture::new();
    let paths =
        [fx.outside.join("a.sock"), fx.workspace.join("b.sock"), fx.workspace.join("c.sock")];
    let _listeners = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
    let paths = paths.each_ref().map(|path| path.to_str().unwrap());
    let connect = |path| python(&format!("socket.socket(socket.AF_UNIX).connect('{path}')"));
    for path in &paths[..2] {
        fx.plain(&connect(path)).ok();
        assert_eq!(fx.confined(&connect(path)).code, 1);
        fx.confined_with(&["--allow-socket", path], &connect(path)).ok();
        let other = fx.confined_with(&["--allow-socket", path], &connect(&paths[2]));
        assert_has(&other.stderr, "PermissionError");
        assert_has(&other.stderr, &format!("--allow-socket {}", paths[2]));
    }
}

#[test]
fn no_datagram_reaches_a_unix_socket_of_the_host() {
    let fx = Fixture::new();
    let _socket = UnixDatagram::bind(fx.workspace.join("log.sock")).unwrap();
    let send = python("socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', 'log.sock')");
    fx.plain(&send).ok();
    // Where the keeper cannot borrow a socket, there are no Unix datagram sockets at all.
    let is_docker = std::env::var_os("ARI_TEST_HOST").is_some_and(|host| host == "docker");
    let refusal = if is_docker { "Address family not supported" } else { "PermissionError" };
    assert_has(&fx.confined(&send).stderr, refusal);
}

#[test]
fn the_commands_own_unix_sockets_work() {
    let script = python(
        "import os
for path in 'own.sock', os.environ['TMPDIR'] + '/own.sock', chr(0) + 'abstract' + os.environ['ARI_RUN']:
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    client = socket.socket(socket.AF_UNIX); client.connect(path); client.send(b'hi')
    assert server.accept()[0].recv(9) == b'hi'",
    );
    assert_eq!(Fixture::new().confined(&script).ok().stderr, "");
}

#[test]
fn allow_opens_a_host_for_a_live_run() {
    let world = World::new();
    let (fx, port) = (&world.fx, world.web.port.to_string());
    let script = "curl -s allowed.test:$HTTP; touch refused; read go
        curl -sS allowed.test:$HTTP; curl -sS --noproxy '*' allowed.test:$HTTP";
    let mut command = world.command(&["--allow-port", &port], script);
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the first try is refused", || fx.workspace.join("refused").exists());
    let rule = format!("allowed.test:{port}");
    fx.ari(&["allow", &rule]).ok();
    run.stdin.take().unwrap().write_all(b"\n").unwrap();
    let said = finished(run.wait_with_output().unwrap()).ok().stdout;
    assert!(said.ends_with(&format!("ari-supervise allow {rule}\nhellohello")), "{said}");
    assert_eq!(events(fx, "network_allow")[0]["rule"], rule);
    assert_eq!(events(fx, "network_denied")[0]["target"], rule);

    let ended = fx.ari(&["allow", &rule]);
    assert_eq!(ended.code, 2);
    assert_has(&ended.stderr, "--save");
}

#[test]
fn allow_serves_a_client_that_asks_the_name_server_itself() {
    if !has_namespaces() {
        return crate::support::not_in_this_pass("only a network namespace has a name server");
    }
    // As musl does it: no `connect`, and the answer must come from the server that was asked.
    let look_up = python(
        r"server = (open('/etc/resolv.conf').read().split()[1], 53); assert server[0] == '127.0.0.53'
client = socket.socket(type=socket.SOCK_DGRAM); client.settimeout(30)
client.sendto(b'id\1\0\0\1' + bytes(6) + b'\7allowed\4test\0\0\1\0\1', server)
answer, source = client.recvfrom(512); print(answer[7], source == server)",
    );
    let fx = Fixture::new();
    let mut command =
        fx.confined_command(&[], &format!("{look_up}touch refused; read go\n{look_up}"));
    let mut run = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the first try is refused", || fx.workspace.join("refused").exists());
    fx.ari(&["allow", "allowed.test"]).ok();
    run.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(finished(run.wait_with_output().unwrap()).ok().stdout, "0 True\n1 True\n");
}

#[test]
fn allow_save_holds_for_later_runs_in_that_workspace_only() {
    let (fx, server) = (Fixture::new(), hello_server());
    let script = format!("curl -s {}", server.url());
    assert_eq!(fx.confined(&script).code, 7);
    fx.ari(&["allow", &format!("localhost:{}", server.port), "--save"]).ok();
    assert_eq!(fx.confined(&script).stdout, "hello");
    assert_eq!(finish(fx.confined_command(&[], &script).current_dir(&fx.outside)).code, 7);
}

#[test]
fn a_network_socket_as_a_standard_stream_is_refused() {
    let (fx, server) = (Fixture::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let socket =
        || std::os::fd::OwnedFd::from(TcpStream::connect(server.local_addr().unwrap()).unwrap());
    finish(fx.command("true").stdin(socket())).ok();
    let run = finish(fx.confined_command(&[], "true").stdin(socket()));
    assert_eq!(run.code, 125);
    assert_has(&run.stderr, "put a pipe in between");
}
