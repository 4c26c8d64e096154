//! Signals that reach a program while the watcher has its call.

use agent_shim_tests::{Host, Machine, Run, offline, on_each};

/// Each server's queue is full, so a further `connect` blocks.
const BLOCKED: &str = r#"
import errno, os, signal, socket, struct
class Rang(Exception): pass
def ring(*_): raise Rang
os.chdir(os.environ["TMPDIR"])
for family, address in (socket.AF_UNIX, "server%d" % os.getpid()), (socket.AF_INET, ("127.0.0.1", 0)):
    server = socket.socket(family); server.bind(address); server.listen(0); address = server.getsockname()
    first = socket.socket(family); first.connect(address)
    signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.1)
    try: socket.socket(family).connect(address); assert False
    except Rang: pass
    client = socket.socket(family); client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 100000))
    assert client.connect_ex(address) in (errno.EAGAIN, errno.EINPROGRESS); client.close()

# With SA_RESTART the call goes on after the handler.
server = socket.socket(socket.AF_UNIX); server.bind("last%d" % os.getpid()); server.listen(0); address = server.getsockname()
first = socket.socket(socket.AF_UNIX); first.connect(address)
read, write = os.pipe2(0); os.set_blocking(write, False); signal.set_wakeup_fd(write)
if os.fork() == 0: os.read(read, 1); server.accept(); os._exit(0)
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False); signal.setitimer(signal.ITIMER_REAL, 0.1)
client = socket.socket(socket.AF_UNIX); client.connect(address); client.getpeername()

# Under an interval timer no call is lost, and one that blocks still gives way.
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
server = socket.create_server(("127.0.0.1", 0), backlog=0); address = server.getsockname()
for _ in range(1000):
    with socket.socket() as client: client.connect(address); client.getpeername(); server.accept()[0].close()
first = socket.create_connection(address)
signal.setitimer(signal.ITIMER_REAL, 0.1); signal.signal(signal.SIGALRM, ring)
try: socket.socket().connect(address); assert False
except Rang: pass
print("as without the watcher")
"#;

#[test]
fn connect_is_not_lost_to_a_timer_and_lets_signal_handlers_run_and_keeps_its_timeout() {
    offline(|| {
        on_each([Host::USER], |m| {
            m.policy("network: {mode: allowlist}");
            m.command("python3").args(["-c", BLOCKED]).finish().succeeds();
            m.shim(["run", "--", "python3", "-c", BLOCKED]).finish().succeeds().prints("as without");
        })
    });
}

/// Unless the handler restarts it, about one such exec in 25 fails.
#[test]
fn a_background_job_that_ends_fails_no_exec_and_its_shell_still_hears_of_it() {
    let m = Machine::new();
    for shell in ["dash", "zsh"] {
        let script = format!(
            "for n in $(seq 150); do {shell} -c '/bin/true & /bin/true; exec /bin/true' || exit; done
             {shell} -c 'trap \"echo heard\" CHLD; (sleep 0.05; exit 7) & wait $!; wait $!; echo ended; sleep 0.01'"
        );
        m.run(&script).succeeds().prints("heard").prints("ended");
    }
}
