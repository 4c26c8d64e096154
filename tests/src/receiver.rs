//! A stand-in for a collector or a webhook, on loopback.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

#[derive(Clone)]
pub struct Delivery {
    /// The request line and the headers, in lower case.
    pub head: String,
    pub body: Value,
    /// `None` if the receiver hung up instead of answering.
    pub status: Option<u16>,
}

/// A status, more header lines and a body.
type Answer = (u16, &'static str, &'static str);
type Behaviour = Box<dyn FnMut(&Value) -> Option<Answer> + Send>;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<(Behaviour, Vec<Delivery>)>>,
}

impl Receiver {
    /// It accepts everything until told otherwise.
    pub fn start() -> Self {
        Self::listen(None)
    }

    /// With TLS. The file holds a certificate and its key.
    pub fn start_secure(pem: &Path) -> Self {
        let (chain, key) =
            (CertificateDer::from_pem_file(pem).unwrap(), PrivateKeyDer::from_pem_file(pem).unwrap());
        #[allow(deprecated, reason = "it takes ring, the only provider that is built")]
        let config =
            ServerConfig::builder().with_no_client_auth().with_single_cert(vec![chain], key).unwrap();
        Self::listen(Some(config.into()))
    }

    fn listen(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let receiver =
            Self { url, state: Arc::new(Mutex::new((Box::new(|_| Some((200, "", "{}"))), Vec::new()))) };
        let state = Arc::clone(&receiver.state);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = match tls.clone() {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &state),
                    None => serve(stream, &state),
                };
            }
        });
        receiver
    }

    /// From now on `behaviour` gives the status for each body.
    pub fn behave(&self, mut behaviour: impl FnMut(&Value) -> Option<u16> + Send + 'static) {
        self.answer(move |body| Some((behaviour(body)?, "", "{}")));
    }

    pub fn answer(&self, behaviour: impl FnMut(&Value) -> Option<Answer> + Send + 'static) {
        self.state.lock().unwrap().0 = Box::new(behaviour);
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.state.lock().unwrap().1.clone()
    }

    /// The items under `pointer` in every body that it accepted.
    pub fn accepted(&self, pointer: &str) -> Vec<Value> {
        let accepted = self.deliveries().into_iter().filter(|delivery| delivery.status == Some(200));
        accepted
            .flat_map(|delivery| delivery.body.pointer(pointer).unwrap().as_array().unwrap().clone())
            .collect()
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<(Behaviour, Vec<Delivery>)>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let request = crate::http::Request::read(&mut stream)?;
    let (head, body) = (request.head.to_lowercase(), serde_json::from_slice(&request.body)?);
    let (behaviour, deliveries) = &mut *state.lock().unwrap();
    let answer = behaviour(&body);
    deliveries.push(Delivery { head, body, status: answer.map(|(status, ..)| status) });
    let Some((status, headers, body)) = answer else { return Ok(()) };
    let headers = format!("{headers}location: /login\r\nconnection: close\r\ncontent-length: {}", body.len());
    let reply = format!("HTTP/1.1 {status} X\r\n{headers}\r\n\r\n{body}");
    stream.get_mut().write_all(reply.as_bytes())?;
    stream.get_mut().flush()
}
