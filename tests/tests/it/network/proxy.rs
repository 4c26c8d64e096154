//! What goes through the proxy, and how.

use std::process::Stdio;

use agent_shim_tests::web::{ADDRESS, ADDRESS_6, GREETING, Server};
use agent_shim_tests::{Machine, Run, Running};

use super::{PROXY, allow, assert_has, borrowed, hosts_in, walled, walled_on_best_and_worst};
use crate::walls::{only_the_walls_stop, the_walls_allow};

/// Each URL by plain HTTP and through a tunnel.
fn fetches(hosts: &[&str], port: u16) -> Vec<String> {
    let both =
        |host| ["", "--proxytunnel"].map(|how| format!("curl -fsS --noproxy '' {how} http://{host}:{port}/"));
    hosts.iter().flat_map(both).collect()
}

/// A session in which the test itself talks to the proxy.
fn at_the_proxy(m: &Machine) -> Running {
    m.walled(&format!("reach pipe {PROXY}")).stdin(Stdio::piped()).start()
}

#[test]
fn listed_hosts_are_reached_and_others_are_not() {
    walled_on_best_and_worst(|m| {
        let [server, other] = [(); 2].map(|()| Server::start("::"));
        allow(m, &[&format!("listed.test:{}", server.port), "*.wild.test", "six.test", "inward.test"]);
        the_walls_allow(
            m,
            &borrowed(&fetches(&["listed.test", "LISTED.test.", "a.wild.test", "six.test"], server.port)),
        );
        let refused =
            ["listed.test", "unlisted.test", ADDRESS, &format!("[{ADDRESS_6}]"), "inward.test", "localhost"];
        only_the_walls_stop(m, &borrowed(&fetches(&refused, other.port)));
        assert_eq!(other.heard().matches("GET").count(), 2 * refused.len(), "only the controls arrive");
    });
}

#[test]
fn a_program_that_ignores_no_proxy_reaches_its_own_server_and_listed_ones() {
    walled(|m| {
        let port = Server::start("127.0.0.1").port;
        allow(m, &["inward.test", &format!("127.0.0.1:{port}")]);
        the_walls_allow(m, &borrowed(&fetches(&["localhost", "127.0.0.1", "inward.test"], port)));
        for options in ["", "--noproxy ''"] {
            let script =
                format!("reach serve 127.0.0.1 | (read port; curl -fsS {options} http://localhost:$port)");
            m.run(&script).succeeds().prints("served");
        }
    });
}

#[test]
fn a_reply_is_passed_on_before_it_is_complete() {
    walled(|m| {
        let port = Server::start(ADDRESS).port;
        for how in ["", "--proxytunnel"] {
            let client = m.walled(&format!("curl -fsSN {how} http://listed.test:{port}/stream")).start();
            client.expect("first");
            m.sh(&format!("curl -fsS http://listed.test:{port}/release")).succeeds();
            client.finish().succeeds().prints("firstsecond");
        }
    });
}

#[test]
fn a_websocket_carries_both_ways_and_outlives_a_half_close() {
    walled(|m| {
        let server = Server::start(ADDRESS);
        let place = format!("listed.test:{}", server.port);
        let upgrade = "/socket HTTP/1.1\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
        for opening in
            [format!("GET http://{place}{upgrade}"), format!("CONNECT {place} HTTP/1.1\r\n\r\nGET {upgrade}")]
        {
            let mut client = at_the_proxy(m);
            client.send(&format!("{opening}early"));
            client.expect("early");
            client.send("late");
            client.expect("late");
            client.finish().succeeds().prints("101").prints("earlylatethe end");
        }
        assert_eq!(server.heard().to_lowercase().matches("upgrade: websocket").count(), 2);
    });
}

#[test]
fn large_bodies_arrive_intact_on_many_connections_at_once() {
    walled(|m| {
        let port = Server::start(ADDRESS).port;
        let mut random = fastrand::Rng::with_seed(1);
        m.write("~/body", (0..6_000_000).map(|_| random.u8(..)).collect::<Vec<_>>());
        let echo =
            format!("curl -fsS $how -H Expect: --data-binary @$HOME/body http://listed.test:{port}/echo");
        let script =
            format!("for how in -p -p -p -p -s -s -s -s; do {echo} | cmp - ~/body && echo same & done; wait");
        assert_eq!(m.run(&script).stdout, "same\n".repeat(8));
    });
}

#[test]
fn every_request_on_a_connection_is_judged_and_names_the_host_that_was_judged() {
    walled(|m| {
        let (server, mut client) = (Server::start(ADDRESS), at_the_proxy(m));
        let port = server.port;
        let headers = "Host: unlisted.test\r\nProxy-Authorization: mine\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-keep-CASE: 1";
        client.send(&format!("GET http://user@listed.test:{port}?query HTTP/1.1\r\n{headers}\r\n\r\n"));
        client.expect(GREETING);
        client.send(&format!("GET http://unlisted.test:{port}/ HTTP/1.1\r\nHost: listed.test\r\n\r\n"));
        client.expect("403");
        let heard = server.heard();
        let mut lines: Vec<_> = heard.trim().lines().collect();
        lines.sort_unstable();
        assert_eq!(lines, ["GET /?query HTTP/1.1", &format!("Host: listed.test:{port}"), "X-keep-CASE: 1"]);
    });
}

#[test]
fn a_bad_request_or_a_dead_host_gets_an_error_that_says_which() {
    walled(|m| {
        let mut client = at_the_proxy(m);
        for (request, answer) in [
            ("GET /", "400 agent-shim: this is a proxy"),
            ("CONNECT 2130706433:80", "400 agent-shim: the request names no valid host"),
            ("CONNECT listed.test:9", "502 agent-shim: cannot reach listed.test:9: Connection refused"),
            ("GET http://localhost:9/", "502 agent-shim: cannot reach localhost:9"),
        ] {
            client.send(&format!("{request} HTTP/1.1\r\n\r\n"));
            client.expect(answer);
        }
        assert_eq!(hosts_in(m, "host-denied"), [""; 0]);
    });
}

#[test]
fn allowed_traffic_goes_on_through_the_operators_proxy_whose_password_stays_outside() {
    walled(|m| {
        let (theirs, nearby) = (Server::start("127.0.0.1"), Server::start(ADDRESS));
        allow(m, &["far.test", "listed.test", "inward.test"]);
        let run = |scheme: &str, script: &str| {
            let url = format!("{scheme}://me:s%40cret@localhost:{}", theirs.port);
            m.walled(script)
                .env("http_proxy", &url)
                .env("HTTPS_PROXY", &url)
                .env("no_proxy", "listed.test")
                .finish()
        };
        let script = format!(
            "env; curl -fsS http://far.test/plain && curl -fsSp http://far.test:443/ && curl -fsS http://listed.test:{} \
             && ! curl -fs http://unlisted.test && ! curl -fs http://inward.test && ! reach tcp 127.0.0.1:{}",
            nearby.port, theirs.port
        );
        for scheme in ["http", "socks5h"] {
            run(scheme, &script).succeeds().prints(GREETING).never_shows("cret");
        }
        let heard = theirs.heard();
        assert_has(&heard, "GET http://far.test/plain HTTP/1.1");
        assert_has(&heard, "CONNECT far.test:443 HTTP/1.1");
        assert_has(&heard, "SOCKS me:s@cret@far.test:443");
        assert_eq!(heard.matches("Proxy-Authorization: Basic bWU6c0BjcmV0").count(), 2, "{heard}");
        assert!(!heard.contains("listed.test") && !heard.contains("inward.test"), "{heard}");
        assert_eq!(nearby.heard().matches("GET").count(), 2);
        run("https", "true").exits(1).says("$HTTP_PROXY names no proxy").never_shows("cret");
    });
}
