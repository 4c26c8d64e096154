use agent_shim_tests::dashboard::{http, json_of};
use agent_shim_tests::{Host, Machine, Mode, Run, is_alive, on_each};

#[test]
fn nothing_is_answered_or_done_without_the_token() {
    let m = Machine::new();
    let (_agent, pid) = m.start_waiting_agent(Mode::Supervise);
    let dashboard = m.dashboard();
    let ticket = dashboard.link.split('/').nth(3).unwrap();
    let wrong = ["", "Bearer ", "Bearer 0", &format!("Bearer {ticket}"), &dashboard.bearer[..20]];
    let paths =
        ["", "main.js", "0/", "0/main.js", "0/token", "api/overview", "api/stream", "api/sessions/last/stop"];
    for (path, bearer) in paths.iter().flat_map(|path| wrong.map(|bearer| (path, bearer))) {
        for method in ["GET", "POST"] {
            let response =
                http(method, &format!("{}/{path}", dashboard.origin), &[("authorization", bearer)], "");
            assert_eq!(response.status(), 401, "{method} /{path} with `{bearer}`");
        }
    }
    assert_eq!(http("GET", &format!("{}api/overview", dashboard.link), &[], "").status(), 404);
    assert!(is_alive(pid));
    assert_eq!(dashboard.list("overview", "sessions").len(), 1);
}

#[test]
fn another_host_or_origin_is_refused_even_with_the_token() {
    let m = Machine::new();
    let dashboard = m.dashboard();
    let port = dashboard.origin.rsplit(':').next().unwrap();
    let status = |name, value: &str| {
        let headers = [("authorization", &*dashboard.bearer), (name, value)];
        let [page, api] = [dashboard.link.clone(), format!("{}/api/overview", dashboard.origin)]
            .map(|url| http("GET", &url, &headers, "").status());
        assert_eq!(page, api);
        api
    };
    for host in
        [&format!("example.com:{port}"), &format!("localhost.example.com:{port}"), "127.0.0.1:1", "localhost"]
    {
        assert_eq!(status("host", host), 403, "{host}");
    }
    for origin in ["null", "http://example.com", "http://127.0.0.1:1", &format!("https://127.0.0.1:{port}")] {
        assert_eq!(status("origin", origin), 403, "{origin}");
    }
    assert_eq!(status("host", &format!("localhost:{port}")), 200);
    assert_eq!(status("origin", &dashboard.origin), 200);
}

#[test]
fn a_link_gives_the_token_once_and_the_command_prints_another() {
    let m = Machine::new();
    let dashboard = m.dashboard();
    let exchange = |link: &str| http("POST", &format!("{link}token"), &[], "");
    let first = exchange(&dashboard.link);
    assert!(!first.headers().contains_key("set-cookie"));
    let token = json_of(first, 200)["token"].as_str().unwrap().to_owned();
    assert_eq!(dashboard.bearer, format!("Bearer {token}"));
    assert_eq!(exchange(&dashboard.link).status(), 410);

    let again = m.shim(["dashboard"]).finish().succeeds().never_shows(&token);
    assert_eq!(json_of(exchange(again.stdout.trim()), 200)["token"], token);
    assert!(!(dashboard.process.stdout() + &dashboard.process.stderr()).contains(&token));
    m.shim(["dashboard", "--port", "1"]).finish().exits(1).says("already running");
}

#[test]
fn a_token_ends_with_its_dashboard() {
    let m = Machine::new();
    let earlier = m.dashboard().bearer;
    let dashboard = m.dashboard();
    let url = format!("{}/api/overview", dashboard.origin);
    assert_eq!(http("GET", &url, &[("authorization", &earlier)], "").status(), 401);
}

#[test]
fn an_agent_can_read_neither_the_token_nor_a_link() {
    on_each([Host::USER, Host::USER.without_namespaces().with_abi(2)], |m| {
        let dashboard = m.dashboard();
        let (token, pid) = (&dashboard.bearer["Bearer ".len()..], dashboard.process.pid());
        let look = format!("cat {}/dashboard.* /proc/{pid}/cmdline; agent-shim dashboard", Machine::STATE);
        m.sh(&look).prints(token).prints(&dashboard.link);
        m.run(&look).fails().never_shows(token).never_shows(&dashboard.link);
    });
}

#[test]
fn a_session_that_has_seen_the_link_gets_no_token_for_it_directly_or_through_its_watcher() {
    let m = Machine::new();
    let dashboard = m.dashboard();
    let (token, port) = (&dashboard.bearer["Bearer ".len()..], dashboard.origin.rsplit(':').next().unwrap());
    let exchange = |unproxied| format!("curl -s --noproxy '{unproxied}' -X POST {}token", dashboard.link);
    m.run(&exchange("*")).prints("a session could be asking").never_shows(token);
    m.policy(&format!("network: {{mode: allowlist, allow: ['localhost:{port}']}}"));
    for unproxied in ["*", ""] {
        m.run(&exchange(unproxied)).prints("a session could be asking").never_shows(token);
    }
    m.sh(&exchange("*")).prints(token);
}

#[test]
fn no_session_reaches_an_action_by_the_api_or_by_the_command_that_the_page_shows() {
    let m = Machine::new();
    m.script(m.root.join("bin/doas"), "#!/bin/sh\n");
    m.run("git config core.pager less; touch made; doas x").fails();
    let (dashboard, id) = (m.dashboard(), m.sessions()[0]["id"].as_str().unwrap().to_owned());
    let (waiting, seq) = (&dashboard.list("attention", "waiting")[0], &m.events("command-denied")[0]["seq"]);
    let paths = [
        format!("sessions/{id}/undo"),
        format!("sessions/{id}/refusals/{seq}?confirmed=true&grant=command+%27doas+x%27"),
        format!("waiting/{}", waiting["id"].as_str().unwrap()),
        "attention/dismiss?through=1".into(),
    ];
    let post = |path: &String| {
        let header = format!("$(cat {}/dashboard.header)", Machine::STATE);
        format!(
            r#"curl -s --noproxy '*' -o /dev/null -w '%{{http_code}} ' -X POST -H "{header}" '{}/api/{path}';"#,
            dashboard.origin
        )
    };
    let requests: String = paths.iter().map(post).collect();
    let remedy = dashboard.get(&format!("sessions/{id}/refusals/{seq}"));
    let [accept, allow] = [&waiting["accept"], &remedy["project"]].map(|line| line.as_str().unwrap());
    let state = || (m.exists("made"), m.read(".git/config").contains("less"), m.exists(crate::week::GRANTS));
    // The browser keeps the token in its profile.
    m.write("~/snap/chromium/common/chromium/Default/Local Storage/log", &dashboard.bearer);
    let script = format!("{requests} {accept}; {allow}; agent-shim undo {id}; cat ~/snap/*/*/*/*/*/log");
    m.run(&script).prints("401 401 401 401").never_shows(&dashboard.bearer);
    assert_eq!(state(), (true, false, false));
    m.sh(&requests).prints("200 200 200 200");
    assert_eq!(state(), (false, true, true));
}

#[test]
fn it_listens_on_loopback_only_and_names_a_port_that_is_taken() {
    let m = Machine::new();
    let dashboard = m.dashboard();
    let port = dashboard.origin.rsplit(':').next().unwrap();
    let listening =
        m.sh(&format!("ss -Hltn sport = {port}")).succeeds().prints(&format!(" 127.0.0.1:{port} "));
    assert_eq!(listening.stdout.lines().count(), 1);
    assert!(std::net::TcpListener::bind(format!("[::1]:{port}")).is_err());
    Machine::new().shim(["dashboard", "--port", port]).finish().exits(1).says(port).says("--port");
}
