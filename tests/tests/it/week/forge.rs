//! A git server behind a real sshd, and an operator who has a key for it in an ssh agent.

use std::fs;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use agent_shim_tests::web::ADDRESS;
use agent_shim_tests::{Machine, Run, Running, downloads, offline_after, wait_until};

/// Runs `test` offline, with its own accounts, its own `/run` and, as most systems have, an included
/// ssh config of root's. Make this call the test's whole body.
#[track_caller]
pub fn with_own_accounts(test: impl FnOnce()) {
    let setup = format!(
        r#"ip address add {ADDRESS}/32 dev lo
        file=$(mktemp); cat /etc/passwd > $file; chmod 644 $file; mount -n --bind $file /etc/passwd; rm $file
        mount -n -t tmpfs tmpfs /run; mkdir -m 1777 /run/user
        mount -n -t tmpfs tmpfs /etc/ssh/ssh_config.d; umask 22; echo 'Compression no' > /etc/ssh/ssh_config.d/a.conf"#
    );
    if super::has_tools() {
        offline_after(Some(&setup), test);
    }
}

/// Each is a name, a user id and a home. ssh looks for `~/.ssh` there, not in HOME.
pub fn set_accounts(accounts: &[(&str, u32, &Path)]) {
    assert_eq!(fs::metadata("/etc/passwd").unwrap().nlink(), 0, "this is not the test's own copy");
    let line =
        |(name, id, home): &(&str, u32, &Path)| format!("{name}:x:{id}:{id}::{}:/bin/sh\n", home.display());
    fs::write("/etc/passwd", accounts.iter().map(line).collect::<String>()).unwrap();
}

/// The operator's ssh config knows it as `forge`, and has them jump through it to `inner`.
pub struct Forge {
    server: Machine,
    pub port: u16,
    pub agent_socket: PathBuf,
    _agent: Running,
}

impl Forge {
    pub fn for_operator(m: &Machine, agent_socket: PathBuf) -> Self {
        let (server, listener) = (Machine::new(), TcpListener::bind((ADDRESS, 0)).unwrap());
        set_accounts(&[("operator", m.uid(), &m.home), ("git", server.uid(), &server.home)]);
        let port = listener.local_addr().unwrap().port();
        m.sh("mkdir -m 700 ~/.ssh && ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519").succeeds();
        server.sh("ssh-keygen -qN '' -t ed25519 -f ~/host").succeeds();
        server.write("~/.ssh/authorized_keys", m.read("~/.ssh/id_ed25519.pub"));
        m.write("~/.ssh/known_hosts", format!("[{ADDRESS}]:{port} {}", server.read("~/host.pub")));
        let shared = "ControlMaster auto\nControlPath ~/.ssh/shared-%p\nIdentitiesOnly yes\nBatchMode yes";
        m.write("~/.ssh/config", format!("Include hosts.d/*\n{shared}\n"));
        let hosts = format!(
            "Host forge inner\nHostName {ADDRESS}\nPort {port}\nUser git\nHost inner\nProxyJump forge\n"
        );
        m.write("~/.ssh/hosts.d/forge", hosts);

        let mut sshd = sshd(&server);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().map(OwnedFd::from) {
                let mut child = sshd.stdin(stream.try_clone().unwrap()).stdout(stream).spawn().unwrap();
                sshd.stdin(Stdio::null()).stdout(Stdio::null());
                std::thread::spawn(move || child.wait());
            }
        });
        m.mkdir(agent_socket.parent().unwrap());
        let agent = m.command("ssh-agent").args(["-D", "-a"]).arg(&agent_socket).start();
        wait_until("the ssh agent to take the key", || {
            m.unwalled("ssh-add ~/.ssh/id_ed25519")
                .env("SSH_AUTH_SOCK", &agent_socket)
                .finish()
                .status
                .success()
        });
        Self { server, port, agent_socket, _agent: agent }
    }

    /// Makes an empty repository there, and returns its path.
    pub fn host(&self, name: &str) -> String {
        self.server.sh(&format!("git init -q --bare ~/{name}.git")).succeeds();
        format!("{name}.git")
    }

    /// The subjects of a branch's commits, newest first.
    #[track_caller]
    pub fn log(&self, name: &str, branch: &str) -> String {
        self.server.sh(&format!("git -C ~/{name}.git log --format=%s {branch}")).succeeds().stdout
    }

    /// Gives a command the operator's ssh agent.
    pub fn logged_in<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        command.env("SSH_AUTH_SOCK", &self.agent_socket)
    }
}

/// Serves the one connection that is its stdin and stdout.
fn sshd(server: &Machine) -> Command {
    let libraries = downloads().join("forge/usr/lib/x86_64-linux-gnu");
    let mut sshd = server.command(libraries.join("ld-linux-x86-64.so.2"));
    sshd.arg("--library-path").arg(libraries).arg(downloads().join("forge/usr/sbin/sshd"));
    sshd.args(["-i", "-f", "/dev/null", "-oStrictModes=no", "-h"])
        .arg(server.path("~/host"))
        .stderr(Stdio::null());
    sshd
}
