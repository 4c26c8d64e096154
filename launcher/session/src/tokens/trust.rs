//! What the operator's tools trust, and the files that add the session's authority to that.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use agent_shim_fs::dirs::{from_variable, search_path};
use agent_shim_fs::files::entries;
use agent_shim_fs::links::real;
use agent_shim_fs::paths::{lies_in, typed};
use agent_shim_net::tokens::trust::{from_pem, in_java_store, to_java_store, to_pem};

use crate::logins::outside::AgentWritable;
use crate::plan::Plan;
use crate::secrets;
use crate::session_dir::SessionDir;

const ALL: &str = "certificates.pem";
/// Node has the public authorities built in, and is slow to read them again.
const ADDED: &str = "added-certificates.pem";
const FOR_JAVA: &str = "certificates.jks";
const VARIABLES: [(&str, &str); 10] = [
    ("SSL_CERT_FILE", ALL),
    ("AWS_CA_BUNDLE", ALL),
    ("CARGO_HTTP_CAINFO", ALL),
    ("CURL_CA_BUNDLE", ALL),
    ("GIT_SSL_CAINFO", ALL),
    ("PIP_CERT", ALL),
    ("REQUESTS_CA_BUNDLE", ALL),
    ("NODE_EXTRA_CA_CERTS", ADDED),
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
    let (store, key) =
        (Some(dir.copies().join(FOR_JAVA)).filter(|it| it.exists())?, "-Djavax.net.ssl.trustStore");
    Some(format!("{key}={} {key}Type=JKS {key}Password=", store.display()))
}

#[derive(Default)]
pub struct Roots {
    files: Vec<RootFile>,
}

struct RootFile {
    certificates: Vec<Vec<u8>>,
    source: Source,
    /// False for one that an agent could have written, and for Java's unless Maven has a login.
    vouches_for_servers: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    System,
    Added,
    Java,
}

impl Roots {
    pub fn find(plan: &Plan) -> Self {
        let variable = |name: &str| plan.needs.variables.get(name).map(PathBuf::from).or(from_variable(name));
        let system = openssl_probe::probe().cert_file.map(|file| real(&file));
        let mut added: Vec<_> = VARIABLES.iter().flat_map(|(name, _)| variable(name)).collect();
        let folders = env::var_os("SSL_CERT_DIR").unwrap_or_default();
        added.extend(
            env::split_paths(&folders).flat_map(|dir| entries(&dir).map(|it| it.path()).collect::<Vec<_>>()),
        );
        let shared = ["/etc/gitconfig", "/etc/npmrc", "/etc/pip.conf"].map(PathBuf::from);
        let shared = shared.into_iter().chain(home_of("node").map(|prefix| prefix.join("etc/npmrc")));
        let own = plan.files.settings.iter().map(|file| file.path.clone());
        let reach = AgentWritable::of([plan]);
        for text in
            shared.chain(own).filter(|file| !lies_in(file, &reach.0)).flat_map(|file| secrets::read(&file))
        {
            for (key, file) in secrets::settings(&String::from_utf8_lossy(&text)) {
                if KEYS.contains(&&*key.rsplit('.').next().unwrap_or(key).to_lowercase()) {
                    added.push(typed(Path::new(file), Path::new("/"), &plan.dirs.home));
                }
            }
        }
        let added: BTreeSet<_> = added.into_iter().filter(|file| Some(real(file)) != system).collect();

        let has_maven = plan.policy.placeholders().any(|it| it.name.starts_with("maven:"));
        let read = |(file, source): (PathBuf, Source)| {
            let (target, is_java) = (real(&file), source == Source::Java);
            let bytes = secrets::read(&target)?;
            let certificates = if is_java {
                in_java_store(&bytes)
            } else {
                from_pem(&String::from_utf8_lossy(&bytes)).collect()
            };
            let is_agents = lies_in(&file, &reach.0) || lies_in(&target, &reach.0);
            Some(RootFile {
                certificates,
                source,
                vouches_for_servers: !is_agents && (has_maven || !is_java),
            })
        };
        let files = system.map(|file| (file, Source::System)).into_iter();
        let files = files.chain(added.into_iter().map(|file| (file, Source::Added)));
        Self { files: files.chain(java_store().map(|file| (file, Source::Java))).flat_map(read).collect() }
    }

    pub fn for_servers(&self) -> Vec<Vec<u8>> {
        self.those(|file| file.vouches_for_servers)
    }

    fn those(&self, is_taken: impl Fn(&RootFile) -> bool) -> Vec<Vec<u8>> {
        let all = self.files.iter().filter(|file| is_taken(file)).flat_map(|file| &file.certificates);
        all.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn write(&self, authority: &[u8], dir: &Path) -> io::Result<()> {
        let with_ours =
            |is_taken: fn(&RootFile) -> bool| [vec![authority.to_vec()], self.those(is_taken)].concat();
        fs::write(dir.join(ALL), to_pem(&with_ours(|file| file.source != Source::Java)))?;
        fs::write(dir.join(ADDED), to_pem(&with_ours(|file| file.source == Source::Added)))?;
        fs::write(dir.join(FOR_JAVA), to_java_store(&with_ours(|_| true)))
    }
}

/// The one that Java would use without the session's.
fn java_store() -> Option<PathBuf> {
    let options =
        ["JAVA_TOOL_OPTIONS", "MAVEN_OPTS"].map(|name| env::var(name).unwrap_or_default()).join(" ");
    let named = options.split(' ').find_map(|it| it.strip_prefix("-Djavax.net.ssl.trustStore="));
    let home = || from_variable("JAVA_HOME").or_else(|| home_of("java"));
    named.map(Into::into).or_else(|| Some(home()?.join("lib/security/cacerts")))
}

/// The folder above the `bin` that a program on PATH really lies in.
fn home_of(program: &str) -> Option<PathBuf> {
    let found = search_path().into_iter().map(|dir| dir.join(program)).find(|path| path.exists())?;
    real(&found).ancestors().nth(2).map(Path::to_owned)
}
