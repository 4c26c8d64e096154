//! A program that ignores the proxy reaches loopback alone, and only what is the session's or listed.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::Stdio;
use std::sync::mpsc;

use agent_shim_tests::agents::BEST_AND_WORST;
use agent_shim_tests::web::{ADDRESS, ADDRESS_6, Server};
use agent_shim_tests::{Host, Machine, Run};
use rustix::net::{AddressFamily, SocketType, bind, listen, socket, sockopt};

use super::{PROXY, allow, assert_has, borrowed, hosts_in, walled, walled_on, walled_on_best_and_worst};
use crate::walls::{only_the_walls_stop, the_walls_allow};

/// The mechanism is the same everywhere, so the extremes and root stand for the rest.
const HOSTS: [Host; 3] = [BEST_AND_WORST[0], BEST_AND_WORST[1], Host::ROOT];

#[test]
fn nothing_goes_around_the_proxy_even_to_a_listed_host() {
    walled_on(HOSTS, |m| {
        allow(m, &["listed.test", ADDRESS, ADDRESS_6]);
        let port = Server::start("::").port;
        let mut ways = Vec::new();
        for way in ["tcp", "udp"] {
            let hosts = [ADDRESS.into(), format!("[{ADDRESS_6}]"), format!("[::ffff:{ADDRESS}]")];
            ways.extend(hosts.map(|host| format!("reach {way} {host}:{port}")));
        }
        // A program of this name gets a socket, on which it cannot send.
        m.sh("mkdir ~/jdk && cp $(command -v reach) ~/jdk/java").succeeds();
        m.run(&format!("~/jdk/java udp 127.0.0.1:{port}")).says("Broken pipe");
        ways.extend(
            [ADDRESS, &format!("[{ADDRESS_6}]"), "[::1]"].map(|host| format!("~/jdk/java udp {host}:{port}")),
        );
        for way in ["mptcp", "fast-open-sendto", "fast-open-sendmsg"] {
            ways.push(format!("reach {way} {ADDRESS}:{port}"));
        }
        ways.extend(["fast-open-option", "ip-options", "choose-interface"].map(|way| format!("reach {way}")));
        ways.extend(["raw-socket", "packet-socket"].map(|way| format!("unshare -Urn reach {way}")));
        // A kernel may lack MPTCP or namespaces, and the rest must remain.
        ways.retain(|way| !(way.contains("mptcp") || way.contains("unshare")) || m.sh(way).status.success());
        only_the_walls_stop(m, &borrowed(&ways));
    });
}

#[test]
fn no_name_that_is_not_allowed_reaches_a_name_server() {
    walled(|m| {
        let (name_server, (sender, asked)) = (UdpSocket::bind("127.0.0.1:53").unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((length, client)) = name_server.recv_from(&mut query) {
                sender.send(String::from_utf8_lossy(&query[..length]).into_owned()).unwrap();
                // The same question, with "no such name".
                query[2..4].copy_from_slice(&[0x81, 0x83]);
                name_server.send_to(&query[..length], client).unwrap();
            }
        });
        let by_proxy = format!(
            "(printf 'CONNECT hidden.test:443 HTTP/1.1\\r\\n\\r\\n'; sleep 0.2) | reach pipe {PROXY}"
        );
        m.run(&format!("reach tcp hidden.test:80; {by_proxy}")).says("hidden.test:443");
        m.shim(["explain", "host", "hidden.test"]).finish().exits(2);
        assert_eq!(asked.try_recv().ok(), None);
        m.sh("reach tcp hidden.test:80").fails();
        assert_has(&asked.try_recv().unwrap(), "hidden");
    });
}

#[test]
fn the_sessions_own_servers_work() {
    walled_on(HOSTS, |m| {
        let pairs = [
            "127.0.0.1 127.0.0.1",
            "127.0.0.2 127.0.0.2",
            "::1 ::1",
            "0.0.0.0 localhost",
            "0.0.0.0 0.0.0.0",
            ":: 127.0.0.1",
            ":: ::",
            "127.0.0.1 ::ffff:127.0.0.1",
        ];
        the_walls_allow(m, &borrowed(&pairs.map(|pair| format!("reach talk-to-self {pair}"))));
        m.run("reach tcp 127.0.0.1:9").fails().says("Connection refused");
        assert_eq!([hosts_in(m, "host-denied"), hosts_in(m, "host-reached")].concat(), [""; 0]);
    });
}

#[test]
fn the_operators_loopback_services_are_reached_only_when_listed() {
    walled_on_best_and_worst(|m| {
        let [listed, other] = [(); 2].map(|()| Server::start("::").port);
        allow(m, &[&format!("localhost:{listed}"), "localhost:9", "*"]);
        let spellings = ["127.0.0.1", "[::1]", "0.0.0.0", "[::]", "[::ffff:127.0.0.1]", "[::ffff:0.0.0.0]"];
        let ways = |port| spellings.map(|host| format!("reach tcp {host}:{port}"));
        the_walls_allow(m, &borrowed(&ways(listed)));
        only_the_walls_stop(m, &borrowed(&ways(other)));
        only_the_walls_stop(m, &[&format!("reach tcp 127.0.0.2:{listed}")]);
        m.run("reach tcp 127.0.0.1:9").fails().says("Connection refused");
        assert_eq!(
            hosts_in(m, "host-reached"),
            ["127.0.0.1", "[::1]"].map(|host| format!("{host}:{listed}"))
        );
        assert_eq!(m.events("host-denied")[0]["allow"], format!("localhost:{other}"));
    });
}

#[test]
fn sharing_the_port_of_an_operators_service_does_not_make_it_the_sessions() {
    let owner = if rustix::process::getuid().is_root() { Host::ROOT } else { Host::USER };
    walled_on([owner], |m| {
        let service = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        sockopt::set_socket_reuseport(&service, true).unwrap();
        bind(&service, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
        listen(&service, 8).unwrap();
        let service = TcpListener::from(service);
        only_the_walls_stop(m, &[&format!("reach share-port {}", service.local_addr().unwrap())]);
    });
}

#[test]
fn a_server_of_the_session_takes_connections_from_loopback_alone() {
    walled_on_best_and_worst(|m| {
        for server in ["reach serve 0.0.0.0", "reach serve ::", "reach serve-unbound"] {
            for (mut command, is_tied) in [(m.walled(server), true), (m.unwalled(server), false)] {
                let running = command.start();
                let port = running.first_line();
                let listing = m.sh(&format!("ss -Hltn sport = {port}")).succeeds().stdout;
                assert_eq!(listing.contains("%lo:"), is_tied, "{listing}");
                m.sh(&format!("echo | reach pipe 127.0.0.1:{port}")).prints("served");
                running.finish().succeeds();
            }
        }
    });
}

#[test]
fn the_proxy_serves_its_own_session_and_nobody_else() {
    walled(|m| {
        let server = Server::start(ADDRESS);
        let get = |proxy: &str, path: &str| {
            let request = format!("GET http://listed.test:{}/{path} HTTP/1.1\\r\\n\\r\\n", server.port);
            format!("(printf '{request}'; sleep 0.5) | reach pipe {proxy}")
        };
        let mut first = m.walled(&format!("echo {PROXY}; {}; read _", get(PROXY, "own")));
        let mut first = first.stdin(Stdio::piped()).start();
        first.expect("200 OK");
        let proxy = first.first_line();
        m.sh(&get(&proxy, "outsider")).never_shows("HTTP");
        allow(m, &["localhost"]);
        m.run(&format!("reach tcp {proxy} && {}", get(&proxy, "other-session"))).never_shows("HTTP");
        assert_eq!(server.heard().matches("GET").count(), 1, "{}", server.heard());
        first.send("\n");
        first.finish().succeeds();
    });
}

#[test]
fn a_session_whose_watcher_has_died_reaches_nothing() {
    walled(|m| {
        let port = Server::start("127.0.0.1").port;
        allow(m, &[&format!("localhost:{port}")]);
        let attempt = format!("if (: <>/dev/tcp/127.0.0.1/{port}); then echo reached; else echo stopped; fi");
        let shim = m.fake_agent("claude", &format!("exec bash -c '{attempt}; read _; {attempt}'"));
        let mut session = m.command(shim).stdin(Stdio::piped()).start();
        session.expect("reached");
        m.kill_watcher();
        session.send("\n");
        session.finish().prints("stopped");
    });
}

fn outside_socket(m: &Machine, name: &str) -> UnixListener {
    let listener = UnixListener::bind(m.mkdir("~/outside").join(name)).unwrap();
    m.own(format!("~/outside/{name}"));
    listener
}

#[test]
fn unix_sockets_are_judged_as_without_the_network_wall_and_the_probes_is_never_reached() {
    walled_on_best_and_worst(|m| {
        let _sockets = ["listed.sock", "resolver.sock"].map(|name| outside_socket(m, name));
        let wall = "network: {mode: allowlist}\nfilesystem: {sockets: [~/outside/listed.sock]}";
        m.policy(wall);
        the_walls_allow(
            m,
            &["attempt connect ~/outside/listed.sock", "attempt talk-to-self $TMPDIR/own.sock"],
        );
        only_the_walls_stop(m, &["attempt connect ~/outside/resolver.sock"]);

        let probe = outside_socket(m, "probe.sock");
        std::thread::spawn(move || probe.incoming().for_each(drop));
        m.policy("network: {mode: allowlist}\nfilesystem: {sockets: [~/outside]}\nprobe: {socket: ~/outside/probe.sock}");
        only_the_walls_stop(m, &["attempt connect ~/outside/probe.sock"]);
    });
}
