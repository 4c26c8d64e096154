//! The launcher's end of a connection. It blocks, so it needs no runtime.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use crate::{Alert, Entry, Error, Health, Reply, Request, Session, frame};

pub struct Connection {
    reader: BufReader<UnixStream>,
    body: Vec<u8>,
}

impl From<UnixStream> for Connection {
    fn from(stream: UnixStream) -> Self {
        Self { reader: BufReader::with_capacity(64 << 10, stream), body: Vec::new() }
    }
}

impl Connection {
    /// How long a probe that is alive may take to answer.
    pub const TIMEOUT: Duration = Duration::from_secs(10);

    /// Connects and sends `request`. Reads then give up after [`Self::TIMEOUT`].
    pub fn ask(socket: &Path, request: &Request) -> Result<Self, Error> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(Self::TIMEOUT))?;
        stream.write_all(&request.encode()?)?;
        Ok(stream.into())
    }

    pub fn health(socket: &Path) -> Result<Health, Error> {
        match Self::ask(socket, &Request::Health)?.receive()? {
            Reply::Health(health) => Ok(health),
            _ => Err(Error::Malformed),
        }
    }

    pub fn sessions(socket: &Path) -> Result<Vec<Session>, Error> {
        Self::ask(socket, &Request::Sessions)?.list(|reply| match reply {
            Reply::Session(session) => Some(session),
            _ => None,
        })
    }

    /// Each user's entries come oldest first.
    pub fn history(socket: &Path, everyone: bool) -> Result<Vec<Entry>, Error> {
        Self::ask(socket, &Request::History { everyone })?.list(|reply| match reply {
            Reply::Entry(entry) => Some(entry),
            _ => None,
        })
    }

    fn list<T>(mut self, item: fn(Reply) -> Option<T>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        loop {
            match self.receive()? {
                Reply::End => return Ok(items),
                reply => items.push(item(reply).ok_or(Error::Malformed)?),
            }
        }
    }

    /// The kept alerts. With `follow`, the iterator then waits for new ones until the probe stops.
    pub fn alerts(
        socket: &Path,
        follow: bool,
    ) -> Result<impl Iterator<Item = Result<Alert, Error>> + use<>, Error> {
        let mut connection = Self::ask(socket, &Request::Alerts { follow })?;
        Ok(std::iter::from_fn(move || connection.next_alert(follow).transpose()))
    }

    fn next_alert(&mut self, follow: bool) -> Result<Option<Alert>, Error> {
        loop {
            match self.receive()? {
                Reply::Alert(alert) => return Ok(Some(alert)),
                Reply::Stopped(alert) => return Ok(Some(Alert { stopped: true, ..alert })),
                Reply::End if follow => self.stream().set_read_timeout(None)?,
                Reply::End => return Ok(None),
                _ => return Err(Error::Malformed),
            }
        }
    }

    pub fn stream(&self) -> &UnixStream {
        self.reader.get_ref()
    }

    /// The next reply. A refusal is an error.
    pub fn receive(&mut self) -> Result<Reply<'_>, Error> {
        let mut header = [0; frame::HEADER];
        self.reader.read_exact(&mut header).map_err(closed_or_failed)?;
        self.body.resize(frame::length(header, frame::MAX_REPLY)?, 0);
        self.reader.read_exact(&mut self.body).map_err(closed_or_failed)?;
        match Reply::decode(&self.body)? {
            Reply::Refused(reason) => Err(Error::Refused(reason)),
            reply => Ok(reply),
        }
    }
}

fn closed_or_failed(error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => Error::Closed,
        ErrorKind::WouldBlock => Error::Io(ErrorKind::TimedOut.into()),
        _ => Error::Io(error),
    }
}
