//! Whose program is at the other end of a connection over loopback.

use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::{fs, io};

use agent_shim_agents::real::LAUNCHER;
use agent_shim_fs::files::entries;
use agent_shim_sys::members;
use rustix::process::{Pid, geteuid};

#[derive(Clone, Copy)]
pub struct Peer {
    pub client: SocketAddr,
    pub server: SocketAddr,
}

impl Peer {
    /// Whether it is root's, or the operator's and outside every session.
    ///
    /// A session can hide a socket, as in a message that it has yet to receive. So a holder has to be found.
    pub fn is_operators(self) -> io::Result<bool> {
        let Some((uid, socket)) = self.socket()? else { return Ok(false) };
        if uid != geteuid().as_raw() {
            return Ok(uid == 0);
        }
        let holds = |pid: &Pid| {
            entries(&proc(*pid, "fd")).any(|fd| fs::read_link(fd.path()).is_ok_and(|found| found == socket))
        };
        Ok(members::outsiders()?.filter(holds).any(|pid| !may_be_watcher(pid)))
    }

    /// The owner of the client's socket, and its name in `/proc/PID/fd`.
    fn socket(self) -> io::Result<Option<(u32, PathBuf)>> {
        let (SocketAddr::V4(client), SocketAddr::V4(server)) = (self.client, self.server) else {
            return Ok(None);
        };
        let spelt =
            |it: SocketAddrV4| format!("{:08X}:{:04X}", u32::from_ne_bytes(it.ip().octets()), it.port());
        let ends = [client, server].map(spelt);
        Ok(fs::read_to_string("/proc/net/tcp")?.lines().find_map(|line| {
            let [_, from, to, _, _, _, _, uid, _, inode, ..] = Vec::from_iter(line.split_whitespace())[..]
            else {
                return None;
            };
            // One that has been closed has no inode, and counts as root's.
            let uid = uid.parse().ok().filter(|_| ends == [from, to] && inode != "0")?;
            Some((uid, format!("socket:[{inode}]").into()))
        }))
    }
}

/// A watcher connects for its session.
fn may_be_watcher(pid: Pid) -> bool {
    let Ok(program) = fs::read_link(proc(pid, "exe")) else { return true };
    program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(LAUNCHER.as_bytes()))
        || std::env::current_exe().is_ok_and(|own| own == program)
}

fn proc(pid: Pid, entry: &str) -> PathBuf {
    Path::new("/proc").join(pid.as_raw_pid().to_string()).join(entry)
}
