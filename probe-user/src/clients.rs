//! Serving connections. Any local user can make one, so each is bounded in size, time and number.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_shim_probe_protocol::{Fact, Reply, Request, frame};
use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::process::Process;
use crate::sessions::{Outbox, Subscription, check_id};
use crate::shared::Probe;

const MAX_PER_USER: usize = 600;
const REQUEST_TIME: Duration = Duration::from_secs(5);
/// How long a reader of lists may leave one reply unread.
const READING_TIME: Duration = Duration::from_secs(30);

/// Who is asking, as the kernel tells it.
struct Caller {
    process: Process,
    uid: u32,
    is_operator: bool,
}

impl Caller {
    fn of(stream: &UnixStream, operators: &str) -> Result<Self> {
        let peer = stream.peer_cred()?;
        let is_operator = peer.uid() == 0
            || match agent_shim_sys::accounts::group_id(operators) {
                Some(group) => peer.gid() == group || crate::sys::peer_groups(stream)?.contains(&group),
                None => false,
            };
        Ok(Self { process: Process(peer.pid().unwrap_or(0) as u32), uid: peer.uid(), is_operator })
    }

    fn may_see(&self, uid: u32) -> bool {
        self.is_operator || self.uid == uid
    }
}

pub async fn accept(listener: UnixListener, probe: Arc<Probe>) -> ! {
    let open = Arc::new(Mutex::new(HashMap::<u32, usize>::new()));
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            // Out of descriptors, until someone's time runs out.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(uid) = stream.peer_cred().map(|peer| peer.uid()) else { continue };
        match open.lock().unwrap().entry(uid).or_default() {
            count if *count < MAX_PER_USER => *count += 1,
            _ => continue,
        }
        let (probe, open) = (Arc::clone(&probe), Arc::clone(&open));
        tokio::spawn(async move {
            if let Err(error) = serve(&mut stream, &probe).await {
                // One try: part of another reply may be on its way already, and the reader gone.
                let _ = stream.try_write(&encoded(&Reply::Refused(format!("{error:#}"))));
            }
            open.lock().unwrap().entry(uid).and_modify(|count| *count -= 1);
        });
    }
}

async fn serve(stream: &mut UnixStream, probe: &Arc<Probe>) -> Result<()> {
    let request = timeout(REQUEST_TIME, receive(stream)).await.context("no request came in time")??;
    let caller = Caller::of(stream, &probe.operators)?;
    match request {
        Request::Register(launch) => {
            let registrar = Arc::clone(probe);
            let register =
                move || registrar.sessions.register(&registrar.hierarchy, caller.process, caller.uid, launch);
            attend(stream, probe, spawn_blocking(register).await??).await
        }
        Request::Resume { session } => {
            attend(stream, probe, probe.sessions.resume(caller.uid, &session)?).await
        }
        Request::CatchUp => bail!("no session was registered on this connection"),
        Request::Health => send(stream, &Reply::Health(probe.health(caller.is_operator))).await,
        Request::Sessions => {
            for session in probe.sessions.list(|uid| caller.may_see(uid)) {
                send(stream, &Reply::Session(session)).await?;
            }
            send(stream, &Reply::End).await
        }
        Request::Describe(agent) => {
            let probe = Arc::clone(probe);
            spawn_blocking(move || probe.spool.described.set(caller.uid, agent)).await??;
            send(stream, &Reply::End).await
        }
        Request::Alerts { follow } => list_alerts(stream, probe, &caller, follow).await,
        Request::Record { session, fact } => {
            check_id(&session)?;
            ensure!(
                matches!(fact, Fact::Recorded { .. }),
                "only the probe says when a session starts or ends"
            );
            let sessions = Arc::clone(&probe.sessions);
            spawn_blocking(move || sessions.history.add(caller.uid, &session, fact)).await?;
            send(stream, &Reply::End).await
        }
        Request::History { everyone } => {
            for entry in
                probe.sessions.history.read(|uid| uid == caller.uid || everyone && caller.is_operator)?
            {
                send(stream, &Reply::Entry(entry)).await?;
            }
            send(stream, &Reply::End).await
        }
    }
}

async fn attend(stream: &mut UnixStream, probe: &Arc<Probe>, subscription: Subscription) -> Result<()> {
    let outcome = stream_events(stream, probe, &subscription).await;
    drop(subscription);
    probe.session_left.notify_one();
    outcome
}

/// A watcher may be stopped with its job for any length of time, so only its outbox is bounded.
async fn stream_events(
    stream: &mut UnixStream,
    probe: &Arc<Probe>,
    subscription: &Subscription,
) -> Result<()> {
    let (mut reader, mut writer) = stream.split();
    send(&mut writer, &Reply::Accepted).await?;
    loop {
        let mut request = std::pin::pin!(receive(&mut reader));
        let request = loop {
            tokio::select! {
                () = subscription.outbox.announced() => flush(&subscription.outbox, &mut writer).await?,
                request = &mut request => break request?,
            }
        };
        ensure!(request == Request::CatchUp, "a session's connection takes no other request");
        let sessions = Arc::clone(&probe.sessions);
        spawn_blocking(move || sessions.deliver()).await?;
        flush(&subscription.outbox, &mut writer).await?;
        writer.write_all(&encoded(&Reply::CaughtUp { lost: subscription.lost() })).await?;
    }
}

/// Sends what is waiting now. A session that never pauses must not keep this from returning.
async fn flush(outbox: &Outbox, writer: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    for chunk in std::iter::from_fn(|| outbox.pop()).take(outbox.chunks()) {
        writer.write_all(&chunk).await?;
    }
    Ok(())
}

async fn list_alerts(stream: &mut UnixStream, probe: &Probe, caller: &Caller, follow: bool) -> Result<()> {
    let mut raised = probe.spool.subscribe();
    let (mut last, mut caught_up) = (0, false);
    loop {
        while let Some(alert) = probe.spool.next_after(last, |uid| caller.may_see(uid)) {
            last = alert.id;
            send(stream, &if alert.stopped { Reply::Stopped(alert) } else { Reply::Alert(alert) }).await?;
        }
        if !std::mem::replace(&mut caught_up, true) {
            send(stream, &Reply::End).await?;
        }
        if !follow {
            return Ok(());
        }
        tokio::select! {
            changed = raised.changed() => changed?,
            _ = stream.read_u8() => return Ok(()),
        }
    }
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> Result<Request> {
    let mut header = [0; frame::HEADER];
    stream.read_exact(&mut header).await?;
    let mut body = vec![0; frame::length(header, frame::MAX_REQUEST)?];
    stream.read_exact(&mut body).await?;
    Ok(Request::decode(&body)?)
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), reply: &Reply<'_>) -> Result<()> {
    Ok(timeout(READING_TIME, stream.write_all(&encoded(reply))).await??)
}

fn encoded(reply: &Reply) -> Vec<u8> {
    let mut frame = Vec::new();
    reply.append_to(&mut frame);
    frame
}
