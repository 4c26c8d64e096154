//! The imitated hosts are what they claim to be; otherwise the tests that use them would prove less.

use agent_shim_tests::{Host, Landlock, Machine, Run, Terminal, User, offline, on_each, on_every_host};

fn abi_seen_on(machine: &Machine) -> i64 {
    let query = format!(
        "import ctypes; print(ctypes.CDLL(None).syscall({}, 0, 0, 1))",
        libc::SYS_landlock_create_ruleset
    );
    machine.command("python3").args(["-c", &query]).finish().succeeds().stdout.trim().parse().unwrap()
}

#[test]
fn each_host_shows_the_user_namespaces_and_abi_that_it_claims() {
    on_every_host(|m| {
        assert_eq!(m.sh("id -u > /dev/stdout").stdout == "0\n", m.host.user == User::Root);
        assert_eq!(m.sh("unshare -m true || unshare -rm true").status.success(), m.host.has_seals());
        assert_eq!(abi_seen_on(m), i64::from(m.host.abi()));
    });
    on_each([Host { landlock: Landlock::Missing, ..Host::USER }], |m| assert_eq!(abi_seen_on(m), -1));
}

#[test]
fn an_offline_test_has_loopback_and_nothing_else() {
    offline(|| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let status = Machine::new().sh("tail -n +2 /proc/net/route; grep CapEff /proc/self/status");
        assert_eq!(status.stdout, "CapEff:\t0000000000000000\n");
    });
}

#[test]
fn the_terminal_controls_its_command() {
    let m = Machine::new();
    let mut terminal = m.terminal(&mut m.unwalled("trap 'exit 7' INT; stty size < /dev/tty; read line"));
    terminal.expect("24 80");
    terminal.send(Terminal::CTRL_C);
    assert_eq!(terminal.wait().code(), Some(7));
}
