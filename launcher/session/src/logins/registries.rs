//! The logins that npm, pip, uv, cargo and Maven have in their files.

use std::env;
use std::path::{Path, PathBuf};

use agent_shim_fs::links::real;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;

use super::outside::AgentWritable;
use crate::plan::Plan;
use crate::secrets::places::Finder;
use crate::secrets::{self, settings};

const NPM_FILES: [&str; 4] =
    ["~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$XDG_CONFIG_HOME/pnpm/rc", "$XDG_CONFIG_HOME/pnpm/auth.ini"];
const PYTHON_FILES: [&str; 4] =
    ["$XDG_CONFIG_HOME/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE", "$XDG_CONFIG_HOME/uv/uv.toml"];
const PYTHON_PROJECT_FILES: [&str; 3] = ["pyproject.toml", "uv.toml", "requirements.txt"];

pub struct Login {
    /// Its name under `credentials`.
    pub name: String,
    /// `None` unless a file of the operator's says where it goes. An agent may have written the project's.
    pub host: Option<String>,
    pub(crate) value: String,
    pub(crate) delivery: Delivery,
}

/// How the placeholder gets to its tool.
#[derive(Clone)]
pub enum Delivery {
    /// In the session's copy of the file or the variable that holds the login.
    InPlace,
    Variable {
        name: String,
        scheme: String,
    },
    Netrc {
        machine: String,
        user: String,
    },
}

impl Delivery {
    /// With the secret part of the value.
    pub(crate) fn by_variable(name: &str, value: &str) -> (String, Self) {
        let scheme = ["Bearer ", "Basic "].into_iter().find(|it| value.starts_with(it)).unwrap_or_default();
        (value[scheme.len()..].trim().into(), Self::Variable { name: name.into(), scheme: scheme.into() })
    }
}

pub fn logins(plan: &Plan) -> Vec<Login> {
    let (finder, reach) = (Finder::new(&plan.dirs.home), AgentWritable::of([plan]));
    let mut search = Search { plan, finder, reach, found: Vec::new() };
    search.npm();
    search.python();
    search.cargo();
    search.maven();
    search.found.retain(|login| !login.value.is_empty());
    search.found
}

struct Search<'p> {
    plan: &'p Plan,
    finder: Finder,
    reach: AgentWritable,
    found: Vec<Login>,
}

fn text_of(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&secrets::read(path)?).trim_start_matches('\u{feff}').into())
}

/// The login in a URL, and its host as `credentials` takes it.
fn split_url(url: &str) -> Option<(Option<&str>, String)> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?']).next()?;
    let (login, host) =
        authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
    Some((login, if scheme.ends_with("http") { format!("http://{host}") } else { host.into() }))
}

fn urls(text: &str) -> impl Iterator<Item = (Option<&str>, String)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let lines = lines.filter(|line| !line.trim_start().starts_with("proxy"));
    lines.flat_map(|line| line.split([' ', '\t', '"', '\''])).filter_map(split_url)
}

fn name_of(host: &str) -> &str {
    host.trim_start_matches("http://").split(':').next().unwrap_or_default()
}

impl Search<'_> {
    /// The operator's own, which no agent can have changed.
    fn files(&mut self, places: &[&str]) -> Vec<String> {
        let paths: Vec<PathBuf> = places.iter().flat_map(|place| self.finder.find(place)).collect();
        let is_safe = |path: &PathBuf| !agent_shim_fs::paths::lies_in(path, &self.reach.0);
        paths
            .into_iter()
            .filter(is_safe)
            .map(|path| real(&path))
            .filter(is_safe)
            .flat_map(|it| text_of(&it))
            .collect()
    }

    fn add(&mut self, name: String, host: Option<String>, (value, delivery): (String, Delivery)) {
        self.found.push(Login { name, host, value, delivery });
    }

    fn add_variable(&mut self, name: &str, host: Option<String>) {
        let value = env::var(name).unwrap_or_default();
        self.add(name.into(), host, Delivery::by_variable(name, &value));
    }

    fn npm(&mut self) {
        let of_project = text_of(&self.plan.repo.worktree.join(".npmrc")).map(|text| (text, false));
        let files: Vec<_> =
            self.files(&NPM_FILES).into_iter().map(|text| (text, true)).chain(of_project).collect();
        let registries: Vec<_> = files
            .iter()
            .filter(|(_, is_own)| *is_own)
            .flat_map(|(text, _)| urls(text))
            .map(|(_, host)| host)
            .collect();
        for (text, is_own) in &files {
            for (key, value) in settings(text) {
                let Some((place, kind)) = key.strip_prefix("//").and_then(|it| it.rsplit_once(':')) else {
                    continue;
                };
                let bare = place.split('/').next().unwrap_or_default();
                let plain = format!("http://{bare}");
                let host = if registries.contains(&plain) { plain } else { bare.into() };
                let decoded = || String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok();
                let secret = match kind {
                    "_authToken" if let Some(name) = value.strip_prefix("${") => {
                        self.add_variable(name.trim_end_matches(['}', '?']), is_own.then_some(host));
                        continue;
                    }
                    "_authToken" => Some(value.to_owned()),
                    "_password" => decoded(),
                    "_auth" => decoded().and_then(|login| Some(login.split_once(':')?.1.into())),
                    _ => None,
                };
                // Whoever wrote the host into this file had the login too.
                self.add(format!("npm:{bare}"), Some(host), (secret.unwrap_or_default(), Delivery::InPlace));
            }
        }
    }

    fn python(&mut self) {
        let is_index =
            |name: &str| (name.starts_with("PIP_") || name.starts_with("UV_")) && name.contains("INDEX");
        let exported = env::vars_os().filter(|(name, _)| is_index(&name.to_string_lossy()));
        let mut texts = self.files(&PYTHON_FILES);
        texts.extend(exported.flat_map(|(_, value)| value.into_string()));
        let mut indexes = Vec::new();
        for (login, host) in texts.iter().flat_map(|text| urls(text)) {
            let secret = login
                .map(|login| login.split_once(':').filter(|it| !it.1.is_empty()).map_or(login, |it| it.1));
            // A user's name alone leaves the password to another file.
            let secret =
                secret.filter(|secret| Some(*secret) != login || secret.len() >= 20).unwrap_or_default();
            let value = percent_decode_str(secret).decode_utf8_lossy().into();
            self.add(format!("python:{}", name_of(&host)), Some(host.clone()), (value, Delivery::InPlace));
            indexes.push(host);
        }
        // The project only says which of the operator's logins are of use. Each still goes to its own host, with TLS.
        let of_project = PYTHON_PROJECT_FILES.map(|name| text_of(&self.plan.repo.worktree.join(name)));
        let lines = of_project.iter().flatten().flat_map(|text| text.lines());
        let lines =
            lines.filter(|line| line.contains("index") || line.contains("simple") || line.starts_with("-i"));
        indexes
            .extend(lines.flat_map(urls).map(|(_, host)| host).filter(|host| !host.starts_with("http://")));

        let mut stored: Vec<_> =
            self.files(&["$NETRC", "~/.netrc"]).iter().flat_map(|text| netrc(text)).collect();
        for table in self.tables(&["$XDG_DATA_HOME/uv/credentials/credentials.toml"]) {
            for entry in table.get("credential").and_then(|it| it.as_array()).into_iter().flatten() {
                let field = |key| entry.get(key).and_then(|it| it.as_str()).unwrap_or_default().to_owned();
                let Some((_, host)) = split_url(&field("service")) else { continue };
                stored.push([name_of(&host).into(), field("username"), field("password")]);
                indexes.push(host);
            }
        }
        for [machine, user, password] in stored {
            for host in indexes.iter().filter(|host| name_of(host) == machine) {
                let delivery = Delivery::Netrc { machine: machine.clone(), user: user.clone() };
                self.add(format!("python:{machine}"), Some(host.clone()), (password.clone(), delivery));
            }
        }
    }

    fn tables(&mut self, places: &[&str]) -> Vec<toml::Table> {
        self.files(places).iter().flat_map(|text| text.parse()).collect()
    }

    fn cargo(&mut self) {
        let files = ["credentials.toml", "credentials", "config.toml", "config"]
            .map(|it| format!("$CARGO_HOME/{it}"));
        let tables = self.tables(&files.each_ref().map(String::as_str));
        let registries: Vec<_> =
            tables.iter().flat_map(|it| it.get("registries")?.as_table()).flatten().collect();
        let names: std::collections::BTreeSet<_> = registries.iter().map(|(name, _)| *name).collect();
        for name in names {
            let variable =
                |key: &str| format!("CARGO_REGISTRIES_{name}_{key}").to_uppercase().replace('-', "_");
            let setting = |key: &str| {
                let saved =
                    registries.iter().filter(|it| it.0 == name).find_map(|it| it.1.get(key)?.as_str());
                env::var(variable(key)).ok().or(saved.map(Into::into))
            };
            let host =
                setting("index").filter(|url| url.contains("http")).and_then(|url| Some(split_url(&url)?.1));
            let token = setting("token").unwrap_or_default();
            self.add(format!("cargo:{name}"), host, Delivery::by_variable(&variable("token"), &token));
        }
    }

    fn maven(&mut self) {
        for text in self.files(&["~/.m2/settings.xml"]) {
            let Ok(document) = roxmltree::Document::parse(&text) else { continue };
            let field = |node: roxmltree::Node, name: &str| {
                Some(node.children().find(|it| it.has_tag_name(name))?.text()?.trim().to_owned())
            };
            for server in document.descendants().filter(|node| node.has_tag_name("server")) {
                let in_header =
                    || field(server.descendants().find(|it| it.has_tag_name("property"))?, "value");
                let Some((id, secret)) =
                    field(server, "id").zip(field(server, "password").or_else(in_header))
                else {
                    continue;
                };
                let same = document.descendants().filter(|node| field(*node, "id").as_ref() == Some(&id));
                let host = same.flat_map(|node| field(node, "url")).find_map(|url| Some(split_url(&url)?.1));
                match secret.strip_prefix("${env.") {
                    Some(name) => self.add_variable(name.trim_end_matches('}'), host),
                    // It is encrypted, or a property.
                    None if secret.starts_with('{') || secret.starts_with("${") => {}
                    None => {
                        let value = secret.trim_start_matches("Bearer ").into();
                        self.add(format!("maven:{id}"), host, (value, Delivery::InPlace));
                    }
                }
            }
        }
    }
}

/// Each machine, with its user and password.
fn netrc(text: &str) -> Vec<[String; 3]> {
    let mut words =
        text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(str::split_whitespace);
    let mut entries: Vec<[String; 3]> = Vec::new();
    while let Some(key) = words.next() {
        entries.extend(matches!(key, "machine" | "default").then(Default::default));
        let field = ["machine", "login", "password"].iter().position(|it| *it == key);
        if let Some((entry, field)) = entries.last_mut().zip(field) {
            entry[field] = words.next().unwrap_or_default().trim_matches('"').into();
        }
    }
    entries
}
