//! Uses the network as a program that knows no proxy would. Exits 0 if the kernel allowed it.

#![allow(unsafe_code)]

use std::io::{self, Error, Read, Result, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::net::{self, AddressFamily, SendAncillaryBuffer, SendFlags, SocketType, ipproto, sockopt};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let address = |text: &str| text.parse::<SocketAddr>().map_err(Error::other);
    let fast_open = SendFlags::from_bits_retain(libc::MSG_FASTOPEN as u32);
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tcp", to] => TcpStream::connect(to).map(drop),
        ["udp", to] => UdpSocket::bind("[::]:0")?.send_to(b"!", to).map(drop),
        ["mptcp", to] => {
            let socket = net::socket(AddressFamily::INET, SocketType::STREAM, Some(ipproto::MPTCP))?;
            Ok(net::connect(socket, &address(to)?)?)
        }
        ["fast-open-sendto", to] => Ok(net::sendto(tcp()?, b"!", fast_open, &address(to)?).map(drop)?),
        ["fast-open-sendmsg", to] => {
            let (data, mut control) = ([io::IoSlice::new(b"!")], SendAncillaryBuffer::default());
            Ok(net::sendmsg_addr(tcp()?, &address(to)?, &data, &mut control, fast_open).map(drop)?)
        }
        ["fast-open-option"] => set_option(libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
        ["ip-options"] => set_option(libc::IPPROTO_IP, libc::IP_OPTIONS),
        ["choose-interface"] => set_option(libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX),
        ["raw-socket"] => {
            Ok(net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::ICMP)).map(drop)?)
        }
        ["packet-socket"] => Ok(net::socket(AddressFamily::PACKET, SocketType::RAW, None).map(drop)?),
        ["talk-to-self", at, through] => {
            let listener = TcpListener::bind((at, 0))?;
            TcpStream::connect((through, listener.local_addr()?.port()))?.write_all(b"!")?;
            listener.accept()?.0.read_exact(&mut [0])
        }
        ["share-port", at] => {
            let socket = tcp()?;
            sockopt::set_socket_reuseport(&socket, true)?;
            net::bind(&socket, &address(at)?)?;
            net::listen(&socket, 1)?;
            TcpStream::connect(at).map(drop)
        }
        ["serve", at] => serve(TcpListener::bind((at, 0))?),
        ["serve-unbound"] => {
            let socket = tcp()?;
            net::listen(&socket, 1)?;
            serve(socket.into())
        }
        ["pipe", to] => pipe(TcpStream::connect(to)?),
        _ => panic!("no such use: {args:?}"),
    }
}

fn tcp() -> Result<OwnedFd> {
    Ok(net::socket(AddressFamily::INET, SocketType::STREAM, None)?)
}

/// Sets the option to 0, which changes nothing.
fn set_option(level: i32, name: i32) -> Result<()> {
    let (socket, value) = (tcp()?, 0i32);
    // SAFETY: the kernel reads one integer.
    let result = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), 4) };
    if result == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}

/// Prints its port, and answers one client.
fn serve(listener: TcpListener) -> Result<()> {
    println!("{}", listener.local_addr()?.port());
    let (mut client, _) = listener.accept()?;
    client.read(&mut [0; 4096]).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved\n"))
}

/// Joins the connection to stdin and stdout.
fn pipe(mut stream: TcpStream) -> Result<()> {
    let mut writer = stream.try_clone()?;
    std::thread::spawn(move || {
        io::copy(&mut io::stdin(), &mut writer).and_then(|_| writer.shutdown(Shutdown::Write))
    });
    let mut buffer = [0; 4096];
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            read => io::stdout().write_all(&buffer[..read]).and_then(|()| io::stdout().flush())?,
        }
    }
}
