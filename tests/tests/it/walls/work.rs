//! Everyday things that a careless wall would break.

use agent_shim_tests::{Host, Machine, Run, in_both_modes, on_each, on_every_host};

const SEALS_ON_AND_OFF: [Host; 3] = [Host::USER, Host::USER.without_namespaces(), Host::USER.with_abi(2)];

#[test]
fn a_launch_prints_nothing_and_leaves_nothing_in_the_worktree() {
    in_both_modes(|m, mode| {
        let survey = || m.sh("find . -printf '%p %m %s %T@\n' | sort").stdout;
        let before = survey();
        let outcome = m.launch(mode, "true").finish().succeeds();
        m.wait_for_session("ended");
        assert_eq!(outcome.stdout, "");
        assert_eq!(outcome.stderr.is_empty(), m.host.has_seals(), "{outcome}");
        assert_eq!(survey(), before);
    });
}

#[test]
fn the_agent_is_the_same_user_and_its_files_are_the_operators() {
    on_every_host(|m| {
        let identity = "id -u; id -g; umask; echo $HOME; pwd";
        assert_eq!(m.run(&format!("{identity}; : > new")).succeeds().stdout, m.sh(identity).stdout);
        m.sh("test -O new && test -G new").succeeds();
    });
}

#[test]
fn python_multiprocessing_works() {
    on_each(SEALS_ON_AND_OFF, |m| {
        let program = "import multiprocessing as mp
with mp.Pool(2) as pool, mp.Manager() as manager:
    print(sum(pool.map(abs, [-1, -2])), manager.list([4])[0], mp.Value('i', 5).value)";
        m.shim(["run", "--", "python3", "-c", program]).finish().succeeds().prints("3 4 5");
    });
}

#[test]
fn a_server_on_loopback_can_be_reached_from_the_same_session() {
    on_each(SEALS_ON_AND_OFF, |m| {
        let program = "import socket
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname(), timeout=60).send(b'hello')
print(server.accept()[0].recv(5))";
        m.shim(["run", "--", "python3", "-c", program]).finish().succeeds().prints("hello");
    });
}

#[test]
fn new_ptys_work() {
    on_every_host(|m| {
        let script = "script -qec 'stty raw && tty && echo written > /dev/tty' /dev/null";
        m.run(script).succeeds().prints("/dev/pts/").prints("written");
    });
}

#[test]
fn the_operators_terminal_has_a_name_and_can_be_put_in_raw_mode() {
    on_every_host(|m| {
        let script =
            "stty raw -echo < /dev/tty && echo ready > $(tty) && head -c1 | od -An -tx1 > /dev/stdout";
        let mut terminal = m.terminal(&mut m.walled(script));
        terminal.expect("ready");
        terminal.send("\x03");
        terminal.expect(" 03");
        assert!(terminal.wait().success());
    });
}

#[test]
fn output_redirected_to_a_file_outside_arrives() {
    let m = Machine::new();
    m.sh("agent-shim run -- sh -c 'echo out; echo error >&2' > ~/out 2> ~/error").succeeds();
    assert_eq!(m.read("~/out"), "out\n");
    assert!(m.read("~/error").ends_with("error\n"));
}
