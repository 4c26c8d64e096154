//! `agent-shim dashboard`: the operator's page and the JSON API, on loopback.

mod access;
mod actions;
mod api;
mod attention;
mod overview;
mod page;
mod peer;
mod review;
mod stream;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use access::{Auth, InstanceLock};
use agent_shim_fs::dirs::Dirs;
use agent_shim_sys::terminal;
use agent_shim_trail::Trail;
use anyhow::{Context, Result, ensure};
use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use overview::ProbeView;
use peer::Peer;
use tokio::net::TcpSocket;

use crate::intake;
use crate::output::print;

/// Anyone on the machine can connect, so a connection that asks nothing is soon closed.
const REQUEST_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Listen on this port of 127.0.0.1, and not on any free one
    #[arg(long, value_name = "N")]
    port: Option<u16>,
}

struct Dashboard {
    dirs: Dirs,
    access: Auth,
    probe: ProbeView,
}

pub fn run(args: &Args) -> Result<()> {
    let dirs = Dirs::find()?;
    Trail::open(&dirs.state)?;
    let port = args.port.unwrap_or(0);
    let lock = match InstanceLock::take(&dirs.state)? {
        Ok(lock) => lock,
        Err(link) => return point_to_running(&link, port),
    };
    let (listener, _reserved) = listen(port)
        .with_context(|| format!("cannot listen on port {port}; choose another, or leave out --port"))?;
    let access = Auth::new(lock, &dirs.state, listener.local_addr()?.port())?;
    let socket = agent_shim_session::probe::configured_socket(&dirs);
    intake::keep_copying(&dirs.state, socket.clone())?;
    let dashboard = Arc::new(Dashboard { probe: ProbeView::follow(socket)?, dirs, access });

    print(dashboard.access.link())?;
    terminal::say("the link admits one browser, and this command prints another; Ctrl-C ends the dashboard");
    let routes = Router::new()
        .nest("/api", api::routes())
        .merge(page::routes())
        .layer(axum::middleware::from_fn_with_state(Arc::clone(&dashboard), access::guard))
        .with_state(dashboard);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(listener, routes))
}

/// Clients try `localhost` at ::1 first, so the port is kept from others there too.
fn listen(port: u16) -> io::Result<(TcpListener, Option<TcpSocket>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let twin = (Ipv6Addr::LOCALHOST, listener.local_addr()?.port()).into();
    match TcpSocket::new_v6().and_then(|socket| socket.bind(twin).map(|()| socket)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            if port == 0 {
                listen(0)
            } else {
                Err(error)
            }
        }
        reserved => Ok((listener, reserved.ok())),
    }
}

fn point_to_running(link: &str, port: u16) -> Result<()> {
    ensure!(!link.is_empty(), "another dashboard is just starting; try again");
    ensure!(
        port == 0 || link.contains(&format!(":{port}/")),
        "a dashboard is already running on another port; end it, or leave out --port for a link to it"
    );
    terminal::say("a dashboard is already running, and this link admits one more browser");
    Ok(print(link)?)
}

async fn serve(listener: TcpListener, routes: Router) -> Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let server = listener.local_addr()?;
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            // Out of descriptors, until someone's time runs out.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIME);
        let routes = TowerToHyperService::new(routes.clone());
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(Peer { client, server });
            routes.call(request)
        });
        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
    }
}
