//! Unix sockets: a daemon outside the walls would act for whoever reaches it.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use agent_shim_tests::{Host, Machine, Mode, Run, built, on_each, on_every_host};

use super::{only_the_walls_of, only_the_walls_stop, the_walls_allow};

fn listen(m: &Machine, path: &str) -> UnixListener {
    m.mkdir(m.path(path).parent().unwrap());
    let listener = UnixListener::bind(m.path(path)).unwrap();
    m.own(path);
    listener
}

/// Abstract names are shared by the whole machine.
fn unique_name() -> String {
    format!("shim-test-{:x}", fastrand::u64(..))
}

fn outside_sockets_are_out_of_reach(m: &Machine) {
    let name = unique_name();
    let _listeners = [
        listen(m, "~/outside/daemon.sock"),
        listen(m, "in-worktree.sock"),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
    ];
    m.symlink(m.path("~/outside/daemon.sock"), "link.sock");
    only_the_walls_stop(
        m,
        &[
            "attempt connect ~/outside/daemon.sock",
            "attempt connect link.sock",
            "cd ~/outside && attempt connect daemon.sock",
            "attempt connect in-worktree.sock",
            &format!("attempt connect @{name}"),
        ],
    );
}

#[test]
fn outside_sockets_are_refused_by_path_link_or_abstract_name() {
    on_every_host(outside_sockets_are_out_of_reach);
}

#[test]
fn outside_sockets_cannot_be_reached_on_any_abi() {
    on_each(Host::every_abi(), outside_sockets_are_out_of_reach);
}

#[test]
fn outside_datagram_sockets_cannot_be_reached() {
    on_every_host(|m| {
        let name = unique_name();
        let _sockets = [
            UnixDatagram::bind(m.mkdir("~/outside").join("log.sock")).unwrap(),
            UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap(),
        ];
        m.own("~/outside/log.sock");
        only_the_walls_stop(m, &["attempt send ~/outside/log.sock", &format!("attempt send @{name}")]);
    });
}

#[test]
fn a_daemon_in_the_agents_own_state_folder_cannot_be_reached() {
    on_every_host(|m| {
        let _daemon = listen(m, "~/.claude/projects/daemon.sock");
        let exec = |m: &Machine, script: &str| m.launch(Mode::Exec, script);
        only_the_walls_of(exec, m, &["attempt connect ~/.claude/projects/daemon.sock"]);
    });
}

#[test]
fn the_sessions_own_sockets_work() {
    on_every_host(|m| {
        the_walls_allow(
            m,
            &[
                "attempt talk-to-self $TMPDIR/own.sock",
                "attempt talk-to-self own.sock && rm own.sock",
                &format!("attempt talk-to-self @{}", unique_name()),
            ],
        );
    });
}

#[test]
fn a_listed_socket_can_be_reached_and_its_neighbour_cannot() {
    on_every_host(|m| {
        let _listeners = [listen(m, "~/outside/listed.sock"), listen(m, "~/outside/other.sock")];
        m.policy("filesystem: {sockets: [$LISTED_SOCKET]}");
        let walled = |m: &Machine, script: &str| {
            let mut command = m.walled(script);
            command.env("LISTED_SOCKET", m.path("~/outside/listed.sock"));
            command
        };
        m.add_program(built("attempt"));
        walled(m, "attempt connect $LISTED_SOCKET").finish().succeeds();
        only_the_walls_of(walled, m, &["attempt connect ~/outside/other.sock"]);
    });
}
