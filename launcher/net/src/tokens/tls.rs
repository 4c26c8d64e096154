//! TLS on both sides of the proxy, for the hosts that get a token.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, OnceLock};

use agent_shim_policy::{Destination, Host, LOCALHOST};
use agent_shim_sys::random;
use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

const HTTP_1: &[u8] = b"http/1.1";
/// rustls reads little at a time.
const READ_BUFFER: usize = 128 << 10;

/// Gives the certificates that the real servers are checked against, in DER. It is called at the first connection.
pub type FindRoots = Box<dyn Fn() -> Vec<Vec<u8>> + Send + Sync>;

pub struct Tls {
    pub authority: Vec<u8>,
    pub acceptor: TlsAcceptor,
    roots: FindRoots,
    /// Made on first need.
    connector: OnceLock<Result<TlsConnector, String>>,
}

impl Tls {
    /// The authority signs one certificate, for all the hosts, and its key is then dropped.
    pub fn new(hosts: impl Iterator<Item = Host>, roots: FindRoots) -> Result<Self> {
        let mut names = Vec::new();
        for host in hosts {
            if (Destination { host: host.clone(), port: 1 }).is_loopback() {
                names.extend(LOCALHOST.iter().map(IpAddr::to_string).chain(["localhost".into()]));
            }
            names.push(host.to_string());
        }
        names.sort();
        names.dedup();

        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, format!("agent-shim session {:x}", random::number()?));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = Some(limited_to(&names));
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;

        let (mut params, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        params.distinguished_name.push(DnType::CommonName, "agent-shim proxy");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &authority)?.der().clone()];
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        config.alpn_protocols = vec![HTTP_1.into(), b"http/1.0".into()];
        Ok(Self {
            authority: authority.der().to_vec(),
            acceptor: Arc::new(config).into(),
            roots,
            connector: OnceLock::new(),
        })
    }

    pub async fn connect(
        &self,
        host: &Host,
        stream: TcpStream,
    ) -> io::Result<TlsStream<BufReader<TcpStream>>> {
        let connector = self.connector.get_or_init(|| self.connector().map_err(|error| error.to_string()));
        let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
        let stream = BufReader::with_capacity(READ_BUFFER, stream);
        connector.clone().map_err(io::Error::other)?.connect(name, stream).await
    }

    fn connector(&self) -> Result<TlsConnector> {
        let (mut store, provider) = (RootCertStore::empty(), provider());
        let roots: Vec<CertificateDer> = (self.roots)().into_iter().map(Into::into).collect();
        store.add_parsable_certificates(roots.iter().cloned());
        let usual =
            WebPkiServerVerifier::builder_with_provider(store.into(), Arc::clone(&provider)).build()?;
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { usual, roots }))
            .with_no_client_auth();
        config.alpn_protocols = vec![HTTP_1.into()];
        Ok(Arc::new(config).into())
    }
}

#[expect(deprecated, reason = "ring is the only provider that is built")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// A kind of name that no subtree mentions would be free.
fn limited_to(names: &[String]) -> NameConstraints {
    let range =
        |address: IpAddr, bits| GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits));
    let subtree = |name: &String| match name.parse::<IpAddr>() {
        Ok(address) => range(address, if address.is_ipv4() { 32 } else { 128 }),
        Err(_) => GeneralSubtree::DnsName(name.clone()),
    };
    let addresses = names.iter().filter(|name| name.parse::<IpAddr>().is_ok()).count();
    let no_name = (addresses == names.len()).then(|| GeneralSubtree::DnsName("invalid".into()));
    let all_addresses = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()].map(|it| range(it, 0));
    NameConstraints {
        permitted_subtrees: names.iter().map(subtree).chain(no_name).collect(),
        excluded_subtrees: all_addresses.into_iter().filter(|_| addresses == 0).collect(),
    }
}

/// The usual check. As in OpenSSL and Go, a server may also present a trusted self-signed certificate itself.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // webpki says this only after it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if format!("{why:?}").contains("CaUsedAsEndEntity")
                    && self.roots.iter().any(|it| it == own) =>
            {
                verify_server_name(&own.try_into()?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
