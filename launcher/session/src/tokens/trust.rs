//! What the operator's tools trust, and the files that add the session's authority to that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, fs, io};

use agent_shim_fs::dirs::{from_variable, search_path};
use agent_shim_fs::files::{self, entries};
use agent_shim_fs::links::real;
use agent_shim_fs::paths::{lies_in, typed};
use agent_shim_net::tokens::trust::{blocks, decode, encode, in_java_store, to_java_store, to_pem};

use crate::logins::outside::AgentWritable;
use crate::plan::Plan;
use crate::secrets;
use crate::session_dir::SessionDir;

const ALL: &str = "certificates.pem";
/// Node has the public authorities built in, and is slow to read them again.
const ADDED: &str = "added-certificates.pem";
/// Node goes by no other variable, so this one's file is among those even if it is also the system's.
const FOR_NODE: &str = "NODE_EXTRA_CA_CERTS";
const FOR_JAVA: &str = "certificates.jks";
const VARIABLES: [(&str, &str); 10] = [
    ("SSL_CERT_FILE", ALL),
    ("AWS_CA_BUNDLE", ALL),
    ("CARGO_HTTP_CAINFO", ALL),
    ("CURL_CA_BUNDLE", ALL),
    ("GIT_SSL_CAINFO", ALL),
    ("PIP_CERT", ALL),
    ("REQUESTS_CA_BUNDLE", ALL),
    (FOR_NODE, ADDED),
    ("NPM_CONFIG_CAFILE", ALL),
    ("npm_config_cafile", ALL),
];
/// The keys by which npm, cargo, pip and git name such a file in their settings.
const KEYS: [&str; 4] = ["cafile", "cainfo", "cert", "sslcainfo"];

/// Those that lead a session's programs to its files, if it has them.
pub fn variables(dir: &SessionDir) -> Vec<(&'static str, String)> {
    let files = VARIABLES.map(|(name, file)| (name, dir.copies().join(file))).into_iter();
    files
        .filter(|(_, file)| file.exists())
        .map(|(name, file)| (name, file.to_string_lossy().into()))
        .collect()
}

pub fn java_options(dir: &SessionDir) -> Option<String> {
    let (store, key) = (dir.copies().join(FOR_JAVA), "-Djavax.net.ssl.trustStore");
    dir.copies().join(ALL).exists().then_some(())?;
    Some(format!("{key}={} {key}Type=JKS {key}Password=", store.display()))
}

/// Decoding hundreds of certificates would slow every launch, so the system's stay as text until they are needed.
pub struct Roots {
    plan: &'static Plan,
    system: Option<RootFile>,
    added: Vec<RootFile>,
    java: OnceLock<Option<RootFile>>,
}

struct RootFile {
    bytes: Vec<u8>,
    /// An agent could have written it, so it vouches for no server.
    is_agents: bool,
}

impl RootFile {
    fn read(file: &Path, reach: &AgentWritable) -> Option<Self> {
        let target = real(file);
        let is_agents = lies_in(file, &reach.0) || lies_in(&target, &reach.0);
        Some(Self { bytes: secrets::read(&target)?, is_agents })
    }

    fn certificates(&self) -> impl Iterator<Item = Vec<u8>> {
        blocks(&self.bytes).filter_map(decode)
    }
}

impl Roots {
    pub fn find(plan: &'static Plan) -> Self {
        let variable = |name: &str| plan.needs.variables.get(name).map(PathBuf::from).or(from_variable(name));
        let system = openssl_probe::probe().cert_file.map(|file| real(&file));
        let mut added: Vec<_> = VARIABLES.iter().flat_map(|(name, _)| variable(name)).collect();
        let folders = env::var_os("SSL_CERT_DIR").unwrap_or_default();
        added.extend(
            env::split_paths(&folders).flat_map(|dir| entries(&dir).map(|it| it.path()).collect::<Vec<_>>()),
        );
        let shared = ["/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf"].map(PathBuf::from);
        let reach = AgentWritable::of([plan]);
        let shared = shared.into_iter().chain(home_of("node", &reach).map(|prefix| prefix.join("etc/npmrc")));
        let own = plan.files.settings.iter().map(|file| file.path.clone());
        for text in
            shared.chain(own).filter(|file| !lies_in(file, &reach.0)).flat_map(|file| secrets::read(&file))
        {
            for (key, file) in secrets::settings(&String::from_utf8_lossy(&text)) {
                if KEYS.contains(&&*key.rsplit('.').next().unwrap_or(key).to_lowercase()) {
                    added.push(typed(Path::new(file), Path::new("/"), &plan.dirs.home));
                }
            }
        }
        let added: BTreeSet<_> =
            added.into_iter().filter(|file| Some(real(file)) != system).chain(variable(FOR_NODE)).collect();
        let read = |file: PathBuf| RootFile::read(&file, &reach);
        Self {
            plan,
            system: system.and_then(read),
            added: added.into_iter().flat_map(read).collect(),
            java: OnceLock::new(),
        }
    }

    /// Java's own count only if Maven has a login.
    pub fn for_servers(&self) -> Vec<Vec<u8>> {
        let has_maven = self.plan.policy.placeholders().any(|it| it.name.starts_with("maven:"));
        self.decoded(has_maven, |file| !file.is_agents)
    }

    fn decoded(&self, with_javas: bool, is_taken: fn(&&RootFile) -> bool) -> Vec<Vec<u8>> {
        let reach = AgentWritable::of([self.plan]);
        let read = || RootFile::read(&java_store(&reach)?, &reach);
        let java = with_javas.then(|| self.java.get_or_init(read)).into_iter().flatten();
        let javas = java.filter(is_taken).flat_map(|file| in_java_store(&file.bytes));
        let others = self.system.iter().chain(&self.added).filter(is_taken).flat_map(RootFile::certificates);
        others.chain(javas).collect::<BTreeSet<_>>().into_iter().collect()
    }

    pub fn write(&self, authority: &[u8], dir: &Path) -> io::Result<()> {
        let added = BTreeSet::from_iter(self.added.iter().flat_map(RootFile::certificates));
        let own = Vec::from_iter([encode(authority)].into_iter().chain(added.iter().map(|der| encode(der))));
        let own = || own.iter().map(Vec::as_slice);
        let is_new = |block: &&[u8]| own().all(|it| it != *block);
        let system = self.system.iter().flat_map(|file| blocks(&file.bytes)).filter(is_new);
        fs::write(dir.join(ALL), to_pem(own().chain(system)))?;
        fs::write(dir.join(ADDED), to_pem(own()))
    }

    pub fn write_for_java(&self, authority: &[u8], dir: &Path) -> io::Result<()> {
        let all = [vec![authority.to_vec()], self.decoded(true, |_| true)].concat();
        // The session is running, and may have left a link there.
        files::replace(&dir.join(FOR_JAVA), &to_java_store(&all), 0o400)
    }
}

/// The one that Java would use without the session's.
fn java_store(reach: &AgentWritable) -> Option<PathBuf> {
    let options =
        ["JAVA_TOOL_OPTIONS", "MAVEN_OPTS"].map(|name| env::var(name).unwrap_or_default()).join(" ");
    let named = options.split(' ').find_map(|it| it.strip_prefix("-Djavax.net.ssl.trustStore="));
    let home = || from_variable("JAVA_HOME").or_else(|| home_of("java", reach));
    named.map(Into::into).or_else(|| Some(home()?.join("lib/security/cacerts")))
}

/// The folder above the `bin` that a program on PATH really lies in, unless an agent could have put it there.
fn home_of(program: &str, reach: &AgentWritable) -> Option<PathBuf> {
    let mut paths = search_path().into_iter().map(|dir| dir.join(program));
    let found = paths.find(|path| path.exists() && reach.is_beyond(path))?;
    real(&found).ancestors().nth(2).map(Path::to_owned)
}
