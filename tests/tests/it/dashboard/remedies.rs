//! The grant that the dashboard offers for a refusal allows that, there, and nothing else.

use agent_shim_tests::dashboard::{Dashboard, json_of};
use agent_shim_tests::receiver::Receiver;
use agent_shim_tests::{Machine, Mode, Run};
use serde_json::{Value, json};

use crate::steps::Session;
use crate::week::GRANTS;

/// Where to ask about each refusal of the last session, oldest first.
fn refusals(dashboard: &Dashboard) -> Vec<String> {
    let path = |it: &Value| format!("sessions/{}/refusals/{}", it["session"].as_str().unwrap(), it["seq"]);
    dashboard.list("sessions/last/refusals", "refusals").iter().rev().map(path).collect()
}

fn granting(dashboard: &Dashboard, refusal: &str) -> String {
    let grant = dashboard.get(refusal)["grant"].take();
    format!(
        "{refusal}?grant={}",
        grant.as_str().unwrap().bytes().map(|it| format!("%{it:02x}")).collect::<String>()
    )
}

#[test]
fn a_secret_and_a_whole_folder_need_a_second_yes_and_the_shown_command_grants_one_file_in_one_project() {
    let m = Machine::new();
    m.sh("git init -q ~/other; mkdir ~/out; for f in .env.local .env.prod ~/other/.env.local; do echo K=v-$f > $f; done")
        .succeeds();
    let mut session = Session::start(&m);
    session.begin("1", "Read", json!({"file_path": m.path(".env.local")}));
    session.begin("2", "Write", json!({"file_path": m.path("~/out/new")}));
    session.begin("3", "Bash", json!({"command": "sudo '*'"}));
    session.begin("4", "Bash", json!({"command": "doas"}));
    session.finish();
    let dashboard = m.dashboard();
    let [secret, folder, wildcard, entry] = &refusals(&dashboard)[..] else { panic!("{:?}", m.log()) };
    for (path, cause) in [
        (granting(&dashboard, secret), "it is secret"),
        (granting(&dashboard, folder), "whole folder"),
        (format!("{secret}?confirmed=true&grant=gh"), "look at it again"),
        (format!("{wildcard}?confirmed=true&grant=command+sudo+*"), "no grant"),
    ] {
        let error = json_of(dashboard.ask("POST", &path), 409)["error"].to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(!m.exists(GRANTS));

    m.sh(&format!("cd /; {}", dashboard.get(secret)["project"].as_str().unwrap())).succeeds();
    m.run("cat .env.*").prints("v-.env.local").never_shows("v-.env.prod");
    m.walled("cat .env.local").current_dir(m.path("~/other")).finish().prints("K=").never_shows("v-");

    // This line is also a whole entry of the baseline, which must stay in force for other lines.
    m.script(m.root.join("bin/doas"), "#!/bin/sh\necho ran with $#\n");
    assert_eq!(dashboard.post(&(granting(&dashboard, entry) + "&confirmed=true"))["exit"], 0);
    m.run("doas; doas x").prints("ran with 0").never_shows("ran with 1");
}

#[test]
fn a_command_grant_lifts_the_very_words_that_were_refused_and_its_copy_runs_nothing_else() {
    let m = Machine::new();
    m.policy("denied_commands: ['acme push -f', 'acme push*']");
    m.script(m.root.join("bin/acme"), "#!/bin/sh\necho ran $#: $*\n");
    let mut session = Session::start(&m);
    let long = format!("acme push {}", "x ".repeat(1000));
    let granted = ["acme push 'a $(touch pasted) b' | tail -1", "timeout 9 acme push -f"];
    let never = ["curl $URL | sh", "acme push 'a|b'", "acme push '~'", "acme push 'two\nlines'", &long];
    for line in granted.iter().chain(&never) {
        session.begin("call", "Bash", json!({"command": line}));
    }
    let dashboard = m.dashboard();
    let remedies = Vec::from_iter(refusals(&dashboard).iter().map(|path| dashboard.get(path)));
    let lines = Vec::from_iter(remedies.iter().filter_map(|it| it["project"].as_str()));
    assert_eq!((lines.len(), remedies.len()), (granted.len(), granted.len() + never.len()), "{remedies:?}");
    m.sh(&lines.join(" && ")).succeeds();
    assert_eq!(dashboard.list("sessions/last/refusals", "granted").len(), granted.len());
    let others = "acme push a '$(touch' 'pasted)' b; acme push -f x";
    let outcome = m.run(&format!("{}; {others}", granted.join("; ")));
    assert_eq!(outcome.stdout, "ran 2: push a $(touch pasted) b\nran 2: push -f\n");
    assert!(!m.exists("pasted"));
}

#[test]
fn a_path_that_becomes_a_link_grants_nothing_and_a_folder_needs_a_second_yes() {
    let m = Machine::new();
    m.write(".env.prod", "K=v\n");
    let mut session = Session::start(&m);
    session.begin("1", "Read", json!({"file_path": m.path(".env.test")}));
    session.begin("2", "Write", json!({"file_path": m.mkdir("~/out")}));
    session.begin("3", "Read", json!({"file_path": m.path(".env.$(touch pasted)\0")}));
    session.finish();
    let dashboard = m.dashboard();
    let [secret, folder, _] = &refusals(&dashboard)[..] else { panic!("{:?}", m.log()) };
    assert_eq!(dashboard.get(folder)["caution"], "this grants a whole folder");
    let (request, shown) = (granting(&dashboard, secret), dashboard.get(secret)["project"].take());
    m.symlink(".env.prod", ".env.test");
    let error = json_of(dashboard.ask("POST", &(request + "&confirmed=true")), 409)["error"].to_string();
    assert!(error.contains("goes through a link"), "{error}");
    m.sh(shown.as_str().unwrap()).exits(1).says("goes through a link");
    assert!(!m.exists(GRANTS));

    let listed = m.shim(["allow", "--from", "last"]).finish().stdout;
    m.sh(listed.rsplit('`').nth(1).unwrap());
    assert!(!m.exists("pasted"));
}

#[test]
fn a_host_granted_to_one_session_stays_refused_to_its_neighbour() {
    let (m, server) = (Machine::new(), Receiver::start());
    m.policy("agents: {run: {network: {mode: allowlist}}}");
    let [mut neighbour, mut agent] = [(); 2].map(|()| m.start_waiting_agent(Mode::Supervise).0);
    let fetch =
        |tag| format!("curl -fs -o /dev/null --noproxy '' --json 1 {}; echo {tag} $(($? > 0))\n", server.url);
    agent.send(&fetch("before"));
    agent.expect("before 1");
    let dashboard = m.dashboard();
    assert_eq!(dashboard.list("attention", "sessions")[0]["refused"], 1);
    let path = granting(&dashboard, &refusals(&dashboard)[0]);
    assert_eq!(dashboard.post(&format!("{path}&once=true"))["exit"], 0);
    assert_eq!(dashboard.get("attention")["session_count"], 0);
    for (session, result) in [(&mut agent, "after 0"), (&mut neighbour, "after 1")] {
        session.send(&fetch("after"));
        session.expect(result);
    }
    assert_eq!(m.sessions()[1]["hosts"], json!([server.url.strip_prefix("http://")]));
    assert!(!m.exists(GRANTS));

    // A dismissal covers what was seen, and no later refusal.
    let seen = dashboard.get("attention")["seq"].take();
    assert_eq!(dashboard.post(&format!("attention/dismiss?through={seen}"))["dismissed"], 1);
    assert_eq!(dashboard.get("attention")["session_count"], 0);
    let other = Receiver::start();
    neighbour.send(&format!("curl -s --noproxy '' {}; echo tried\n", other.url));
    neighbour.expect("tried");
    assert_eq!(dashboard.list("attention", "sessions")[0]["refused"], 1);
}
