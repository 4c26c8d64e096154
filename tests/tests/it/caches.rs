//! The projects' toolchain caches: shared between sessions, never stale, and within their size.

use agent_shim_tests::{Host, Machine, Mode, Run, cannot_run, on_each, wait_until};

/// Runs `test` on a machine with seals whose operator has a cache of Cargo's.
fn with_layers(test: impl FnOnce(&Machine)) {
    let m = Machine::new();
    if !m.host.has_seals() {
        return cannot_run("it needs seals");
    }
    m.write("~/.cargo/registry/cache/old", "old\n");
    test(&m)
}

#[test]
fn the_operators_newer_file_shows_through_and_the_caches_can_be_removed() {
    with_layers(|m| {
        let [changed, kept] = ["changed", "kept"].map(|it| format!("~/.cargo/registry/{it}"));
        let deleted = "~/.cargo/registry/deleted ~/.cargo/registry/deleted-too";
        m.sh(&format!("echo old | tee {changed} {deleted} {kept}")).succeeds();
        m.run(&format!("rm {deleted}; echo session | tee {changed} {kept}")).succeeds();
        m.sh(&format!("sleep 0.02; echo newer | tee {changed} {deleted}; touch -d 2001-01-01 {changed}"))
            .succeeds();
        assert_eq!(
            m.run(&format!("cat {changed} {deleted} {kept}")).stdout,
            "newer\nnewer\nnewer\nsession\n"
        );
        m.wait_until_tended();
        m.sh("rm -rf ~/.cache/agent-shim").succeeds();
        m.run(&format!("cat {kept}")).succeeds().prints("old");
    });
}

#[test]
fn a_second_session_has_what_the_first_downloaded_and_nothing_that_its_links_lead_to() {
    with_layers(|m| {
        m.script("~/.local/bin/cargo", "#!/bin/sh\ncd ~/.cargo/registry/cache; ls; cat new/crate\n");
        m.write("~/.ssh/id_rsa", "hunter2");
        let (mut first, _) = m.start_waiting_agent(Mode::Supervise);
        first.send("cd ~/.cargo/registry/cache; mkdir new; echo downloaded > new/crate; ln -s ~/.ssh link; echo done\n");
        first.expect("done");
        assert_eq!(m.run("cargo").succeeds().stdout, "new\nold\ndownloaded\n");
        assert!(!m.exists("~/.cargo/registry/cache/new"));
    });
}

#[test]
fn a_layer_that_had_not_reached_the_disk_is_dropped_after_a_restart() {
    with_layers(|m| {
        let marks = "find ~/.cache/agent-shim -name unsynced";
        m.run("echo downloaded > ~/.cargo/new").succeeds();
        m.wait_until_tended();
        assert_eq!(m.sh(marks).stdout, "");

        let (mut agent, _) = m.start_waiting_agent(Mode::Supervise);
        agent.send("cat ~/.cargo/new\n");
        agent.expect("downloaded");
        m.kill_watcher();
        m.sh(&format!("echo an-earlier-boot > $({marks})")).succeeds();
        m.run("cat ~/.cargo/registry/cache/old ~/.cargo/new").fails().prints("old");
    });
}

#[test]
fn the_least_recently_used_caches_go_when_all_pass_their_size() {
    on_each([Host::USER, Host::USER.without_namespaces()], |m| {
        m.policy("caches: {max_size: 1500KB}");
        let fill = |project: &str, more: &str| {
            let file = format!("${{XDG_CACHE_HOME:-$HOME/.cache}}/{project}");
            let script = format!("mkdir -p {file}; head -c 1M /dev/urandom > {file}/filler; {more}");
            let mut command = m.walled(&script);
            command.current_dir(m.mkdir(format!("~/{project}"))).stdin(std::process::Stdio::piped());
            command.start()
        };
        let live = fill("live", "echo filled; read line");
        live.expect("filled");
        fill("older", "").finish().succeeds();
        fill("newer", "").finish().succeeds();
        m.sh("touch -d '2 hours ago' ~/.cache/agent-shim/pruned").succeeds();
        m.run("true").succeeds();
        wait_until("the pruning", || m.cache_tenders().is_empty());
        m.sh("find ~/.cache -name filler").prints("live/").prints("newer/").never_shows("older/");
    });
}
