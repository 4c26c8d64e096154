//! UDP sockets behind the network wall.
//!
//! A program that ignores the proxy fails at its own DNS lookup, before it names a host. The record says who.

use std::os::fd::AsFd;
use std::path::PathBuf;

use agent_shim_sys::errno;
use agent_shim_sys::socket::set_interface;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socket_with};

use super::Watch;
use super::caller::Caller;
use super::calls::Reply;

const MAX_PROGRAMS: usize = 100;
const LOOPBACK: i32 = 1;

pub struct Datagrams {
    watch: &'static Watch,
    noted: Vec<PathBuf>,
}

impl Datagrams {
    pub fn new(watch: &'static Watch) -> Self {
        Self { watch, noted: Vec::new() }
    }

    pub fn socket(&mut self, caller: &Caller) -> Result<Reply> {
        let program = std::fs::read_link(caller.proc("exe")).map_err(errno)?;
        let flags = SocketFlags::from_bits_retain(caller.call.args[1] as u32 & !0xf);
        // A resolver's socket does not block.
        if !flags.contains(SocketFlags::NONBLOCK) {
            return if program.ends_with("java") {
                give_mute_socket(caller, flags)
            } else {
                Err(Errno::ACCESS)
            };
        }
        if self.noted.len() < MAX_PROGRAMS && !self.noted.contains(&program) {
            let text = format!(
                "{} was refused DNS or UDP; it can reach hosts only through $HTTPS_PROXY",
                program.display()
            );
            self.watch.recorder.notice(text);
            self.noted.push(program);
        }
        Err(Errno::ACCESS)
    }
}

/// Java lists the network interfaces through one, and Gradle binds one at each start. Nothing can be sent on it.
fn give_mute_socket(caller: &Caller, flags: SocketFlags) -> Result<Reply> {
    let family = AddressFamily::from_raw(caller.call.args[0] as u16);
    let socket = socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    set_interface(socket.as_fd(), LOOPBACK).map_err(errno)?;
    // It takes effect although it reports that there is no peer, and nothing undoes it.
    match shutdown(&socket, Shutdown::Write) {
        Ok(()) | Err(Errno::NOTCONN) => {}
        Err(errno) => return Err(errno),
    }
    caller.answer_with(socket.as_fd(), flags.contains(SocketFlags::CLOEXEC)).map(|_| Reply::Given)
}
