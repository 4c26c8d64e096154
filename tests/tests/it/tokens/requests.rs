//! Where a token goes, and what comes back.

use agent_shim_tests::site::{MARK, Site, token};
use agent_shim_tests::web::{ADDRESS, GREETING, Server, with_test_hosts};
use agent_shim_tests::{Host, Machine, Run, on_each};

use super::{API, CALL, assert_has, exported, recorded, run, search};

#[test]
fn a_token_reaches_its_host_alone_and_never_comes_back() {
    with_test_hosts(|| {
        let site = Site::start();
        let hosts = [(Host::USER, "open"), (Host::USER.without_namespaces().with_abi(2), "allowlist")];
        for (m, mode) in hosts.into_iter().filter_map(|(host, mode)| Some((Machine::on(host)?, mode))) {
            m.policy(&format!("network: {{mode: {mode}, allow: [a.wild.test]}}"));
            exported(&m, &site, &mut m.unwalled(&search())).finish().prints("found: ");
            m.shim(["allow", "token", "API_KEY_1", "--host", "listed.test"]).finish().succeeds();
            let plain = Server::start(ADDRESS);
            let script = format!(
                r#"echo $API_KEY_1; call -i "{API}/echo?q=1" -H "Other: $API_KEY_1" -d $API_KEY_1
                curl -sSi -u me:$API_KEY_1 {API}/basic/echo | tee $TMPDIR/basic
                sed -n 's/^known Basic \([^ ]*\).*/\1/p' $TMPDIR/basic | base64 -d; echo
                call --location-trusted {API}/away; call http://listed.test:{}/
                call -H 'Host: a.wild.test' {API}/fronted/echo; call --request-target https://a.wild.test/api/fronted/echo {API}
                call --compressed {API}/packed; call -H 'Connection: Upgrade' -H 'Upgrade: websocket' {API}/socket
                call -N {API}/stream | {{ read line; echo $line; curl -s https://listed.test/open/release; cat; }}
                {}"#,
                plain.port,
                search()
            );
            let outcome = exported(&m, &site, &mut m.walled(&format!("{CALL}\n{script}")))
                .env("SAME", format!("[{}]", token("api")))
                .finish();
            let shown = outcome.stdout.lines().next().unwrap().to_owned();
            assert!(shown.starts_with("ghp_") && shown.len() == token("api").len(), "{shown}");
            outcome
                .never_shows(MARK)
                .never_shows("found: ")
                .prints(&format!("known Bearer {shown} Bearer {shown}"))
                .prints(&format!("\nme:{shown}\n"))
                .prints("refused to use API_KEY_1: the request names another host than listed.test")
                .prints("compressed its answer unasked")
                .prints(&format!("upgraded Bearer {shown}"))
                .prints(&format!("first\nBearer {shown} second\n"))
                .prints("searched");
            assert_has(&site.heard("echo?q=1"), &format!("Other: {shown}"));
            for elsewhere in [site.heard("Host: a.wild.test"), plain.heard()] {
                assert!(elsewhere.contains(&shown) && !elsewhere.contains(MARK), "{elsewhere}");
            }
            assert_eq!(site.heard("fronted"), "");
            assert_eq!(
                recorded(&m, "token-used")[..2],
                ["POST /api/echo", "GET /api/basic/echo"].map(|it| format!("API_KEY_1 listed.test:443 {it}"))
            );
            assert_eq!(recorded(&m, "token-denied").len(), 2);
            run(&m, &site, "echo $API_KEY_1").prints("ghp_").never_shows(&shown);
            m.sh(&search()).never_shows("found: ");
        }
    });
}

#[test]
fn methods_and_paths_narrow_a_token_from_a_command() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        m.write("~/key", format!("\u{feff}{}\r\n", token("api")));
        m.policy("credentials: {OWN: {hosts: [listed.test], from: [cat, ~/key], methods: [get], paths: [/api/*/mine]}}");
        let script = format!(
            r#"API_KEY_1=$OWN; call {API}/a/mine/echo; call -X PUT {API}/a/mine/echo; call {API}/a/mineral/echo
            call --path-as-is {API}/a/mine/../echo; call {API}/a/mine/%2e%2e/echo; call {API}/a/mine/..%2fecho
            call {API}/a/mine/..%252fecho; call -H 'X-HTTP-Method-Override: DELETE' -H 'X_Method_Override: DELETE' {API}/b/mine/echo
            call -X GET -d "$(printf 'DELETE /api/echo HTTP/1.1\r\nNext: ')" {API}/c/mine/echo {API}/d/mine/echo
            call -H Content-Type:application/x-git-upload-pack-request -H Content-Type:application/json -d {{}} {API}/a/mine/git-upload-pack
            curl -sX PUT https://listed.test/open/echo; cat ~/key"#
        );
        run(&m, &site, &script)
            .never_shows(MARK)
            .prints("POST is not in credentials.OWN.methods")
            .prints("PUT is not in credentials.OWN.methods: [GET] (")
            .prints("/api/a/mineral/echo is not in credentials.OWN.paths: [/api/*/mine] (");
        let paths = |kind| {
            recorded(&m, kind).iter().map(|it| it.replace("OWN listed.test:443 ", "")).collect::<Vec<_>>()
        };
        assert_eq!(paths("token-used"), ["a", "b", "c", "d"].map(|it| format!("GET /api/{it}/mine/echo")));
        assert_eq!(paths("token-denied").len(), 7);
        assert_eq!(site.heard(MARK).matches("GET ").count(), 4);
        assert_eq!(site.heard("DELETE"), "");
        assert_has(&site.heard("/open/"), "PUT");
    });
}

#[test]
fn the_real_server_is_checked_and_the_sessions_authority_is_limited() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        site.machine
            .sh("cd; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -keyout key \
                 -out certificate -addext subjectAltName=DNS:listed.test")
            .succeeds();
        let (port, other) = (site.recertified().listen(ADDRESS, 0, true), Server::start(ADDRESS).port);
        m.policy("credentials: {API_KEY_1: {hosts: [listed.test, unlisted.test]}}");
        let self_signed = site.machine.read("~/certificate");
        let script = format!(
            "call -k https://listed.test:{port}/api/echo; call -k https://unlisted.test:{port}/api/echo"
        );
        // An agent could have written a file in the worktree.
        let mut walled = m.walled(&format!(
            r#"{CALL}; {script}; call -k https://unlisted.test/api/echo
            curl -sp http://listed.test:{other}/; openssl x509 -in $SSL_CERT_FILE -noout -ext nameConstraints"#
        ));
        exported(&m, &site, &mut walled)
            .env("CURL_CA_BUNDLE", m.write("own.pem", &self_signed))
            .finish()
            .prints(&format!("cannot reach listed.test:{port}: invalid peer certificate"))
            .prints("cannot reach unlisted.test:443: invalid peer certificate")
            .prints(GREETING)
            .prints("Permitted:\n      DNS:listed.test\n      DNS:unlisted.test\n    Excluded:\n      IP:0.0.0.0/0.0.0.0");
        assert_eq!(site.heard(""), "");

        m.write("~/.npmrc", format!("cafile={}\n", m.write("~/own.pem", &self_signed).display()));
        run(&m, &site, &script)
            .prints("known Bearer")
            .prints(&format!("cannot reach unlisted.test:{port}: invalid peer"));
        assert_eq!(site.heard("unlisted.test"), "");
    });
}

#[test]
fn a_token_works_behind_the_operators_proxy() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        // It knows a name that this machine's sessions do not.
        let answer = m.script(
            "~/proxy",
            &format!(
                "#!/bin/bash\nwhile read -r line; [ ${{#line}} -gt 1 ]; do echo $line >> ~/asked; done\n\
             printf 'HTTP/1.1 200 OK\\r\\n\\r\\n'; exec socat - TCP:{ADDRESS}:443\n"
            ),
        );
        let proxy = m
            .unwalled(&format!(
                "exec socat -d -d TCP-LISTEN:3128,bind=127.0.0.1 EXEC:{} 2>&1",
                answer.display()
            ))
            .start();
        proxy.expect("listening");
        m.policy("credentials: {API_KEY_1: {hosts: [api.github.com]}}");
        let mut walled = m.walled("curl -sS -u me:$API_KEY_1 https://api.github.com/api/echo");
        exported(&m, &site, &mut walled)
            .env("HTTPS_PROXY", "http://127.0.0.1:3128")
            .finish()
            .prints("known Basic");
        assert_has(&m.read("~/asked"), "CONNECT api.github.com:443");
    });
}

#[test]
fn a_service_on_loopback_gets_its_token_and_a_server_of_the_sessions_does_not() {
    with_test_hosts(|| {
        let site = Site::start();
        let [plain, secure] = [false, true].map(|is_tls| site.listen("127.0.0.1", 0, is_tls));
        let six = site.listen("::1", 0, false);
        on_each([Host::USER, Host::USER.in_docker()], |m| {
            for mode in ["open", "allowlist"] {
                let hosts =
                    format!("['localhost:{plain}', '127.0.0.1:{secure}', 'localhost:{six}', 'localhost:81']");
                m.policy(&format!(
                    "network: {{mode: {mode}}}\ncredentials: {{API_KEY_1: {{hosts: {hosts}}}}}"
                ));
                let script = format!(
                    r#"for url in http://127.0.0.1:{plain} https://localhost:{secure} http://localhost:{six}; do call $url/api/echo; done
                    call --noproxy '' http://localhost:{plain}/api/echo; call http://localhost:81/ 2>&1
                    socat -d -d TCP-LISTEN:81,fork,reuseaddr SYSTEM:'grep -m1 Bearer >> $TMPDIR/own' 2>&1 | {{
                        read listening; call http://localhost:81/; call --noproxy '' http://localhost:81/; cat $TMPDIR/own; kill $$; }}"#
                );
                let outcome = run(m, &site, &script).never_shows(MARK).prints("(7) Failed to connect");
                assert_eq!(
                    outcome.stdout.matches("known Bearer").count(),
                    4,
                    "{}{}",
                    outcome.stdout,
                    outcome.stderr
                );
                assert_eq!(
                    outcome.stdout.matches("Authorization: Bearer ghp_").count(),
                    2,
                    "{}",
                    outcome.stdout
                );
            }
        });
    });
}

#[test]
fn a_new_client_takes_over_an_idle_connection_unless_its_request_could_not_be_repeated() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        m.policy("credentials: {API_KEY_1: {hosts: [listed.test]}}");
        let script = format!(
            "for options in '' '' '' '-d body' '-X DELETE'; do call $options {API}/count; sleep 0.2; done"
        );
        assert_eq!(run(&m, &site, &script).succeeds().stdout, "1 2 1 1 1 ");
    });
}

#[test]
fn the_list_for_java_follows_no_link_and_node_keeps_the_operators_authority() {
    with_test_hosts(|| {
        let (site, m) = (Site::start(), Machine::new());
        m.policy("credentials: {API_KEY_1: {hosts: [listed.test]}}");
        let (note, list) =
            (m.write("~/note", "mine"), "os.environ['AGENT_SHIM_SESSION'] + '/copies/certificates.jks'");
        let script = format!(
            "import os\nos.symlink({note:?}, {list})\nos.system('cat $NODE_EXTRA_CA_CERTS')\nprint(os.path.islink({list}))"
        );
        m.script(
            m.fake_agent("claude", "").with_file_name("claude-real"),
            &format!("#!/usr/bin/python3\n{script}\n"),
        );
        let mut claude = m.command(m.path("~/.local/bin/claude"));
        let outcome =
            exported(&m, &site, &mut claude).env("NODE_EXTRA_CA_CERTS", m.path("~/authority.pem")).finish();
        outcome.succeeds().prints(&site.authority()).prints("False");
        assert_eq!(m.read("~/note"), "mine");
    });
}
