//! What a push sends and where to, once git's configuration has filled in what the line leaves open.

use agent_shim_policy::Command;

#[derive(Debug, Default, Clone, PartialEq)]
pub struct Push {
    pub remote: Option<String>,
    pub refspecs: Vec<String>,
    /// The values of `-c`.
    pub settings: Vec<String>,
}

/// Keys and values, weakest first.
pub type Config = Vec<(String, String)>;

impl Push {
    /// The same push with the remote and the refspecs that `config` gives it on `branch`.
    pub fn configured(&self, mut config: Config, branch: &str) -> Self {
        let pairs = self.settings.iter().map(|it| it.split_once('=').unwrap_or((it, "true")));
        config.extend(pairs.map(|(key, value)| (key.into(), value.into())));
        let all = |key: String| {
            config.iter().filter(move |it| it.0.eq_ignore_ascii_case(&key)).map(|it| it.1.as_str())
        };
        let last = |key: String| all(key).next_back();
        let remote = (self.remote.as_deref())
            .or_else(|| last(format!("branch.{branch}.pushremote")))
            .or_else(|| last("remote.pushdefault".into()))
            .or_else(|| last(format!("branch.{branch}.remote")))
            .unwrap_or("origin");
        let (listed, mode) =
            (Vec::from_iter(all(format!("remote.{remote}.push"))), last("push.default".into()));
        let complete = |refspec: &String| {
            let name = if refspec == "HEAD" || refspec == "@" { branch } else { short(refspec) };
            let mapped = listed.iter().find_map(|it| {
                let (from, to) = it.trim_start_matches('+').split_once(':')?;
                let force = if it.starts_with('+') { "+" } else { "" };
                Some(format!("{force}{refspec}:{}", mapped(short(from), to, name)?))
            });
            let upstream = last(format!("branch.{name}.merge"))
                .filter(|_| matches!(mode, Some("upstream" | "tracking")));
            let whole = mapped.or(upstream.map(|to| format!("{refspec}:{to}")));
            whole.filter(|_| !refspec.contains([':', '*'])).unwrap_or_else(|| refspec.clone())
        };
        let is_off = |value: &str| ["false", "no", "off", "0", ""].contains(&&*value.to_lowercase());
        let refspecs = match &self.refspecs[..] {
            _ if last(format!("remote.{remote}.mirror")).is_some_and(|it| !is_off(it)) => {
                vec!["+refs/*".into()]
            }
            [] if !listed.is_empty() => listed.iter().map(|it| it.to_string()).collect(),
            [] if mode == Some("matching") => vec![":".into()],
            [] => vec![complete(&"HEAD".into())],
            typed => typed.iter().map(complete).collect(),
        };
        Self { remote: Some(remote.into()), refspecs, settings: Vec::new() }
    }

    /// As it would be typed.
    pub fn command(&self) -> Command {
        let args = ["push".into()].into_iter().chain(self.remote.clone()).chain(self.refspecs.clone());
        Command { names: vec!["git".into()], args: args.collect() }
    }

    /// The left sides of its refspecs.
    pub fn sources(&self) -> Vec<String> {
        self.sides().map(|(from, _)| from).filter(|it| !it.is_empty()).map(Into::into).collect()
    }

    /// The names that it would write at the remote, if it is on `branch` and there are these `branches`.
    pub fn destinations(&self, branch: &str, branches: &[String]) -> Vec<String> {
        let each = |(from, to): (&str, &str)| match to {
            "HEAD" | "@" => vec![branch.into()],
            _ if to.contains('*') => {
                let full = branches.iter().filter_map(|it| mapped(from, to, &format!("refs/heads/{it}")));
                full.chain(branches.iter().filter_map(|it| mapped(from, to, it))).collect()
            }
            _ => vec![to.to_owned()],
        };
        self.sides().flat_map(each).map(|name| short(&name).into()).collect()
    }

    fn sides(&self) -> impl Iterator<Item = (&str, &str)> {
        self.refspecs.iter().map(|refspec| match refspec.trim_start_matches('+') {
            ":" => ("refs/heads/*", "refs/heads/*"),
            refspec => refspec.split_once(':').unwrap_or((refspec, refspec)),
        })
    }
}

fn short(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or(name.strip_prefix("heads/")).unwrap_or(name)
}

/// Where `from:to` sends a name.
fn mapped(from: &str, to: &str, name: &str) -> Option<String> {
    let Some((start, end)) = from.split_once('*') else { return (from == name).then(|| to.into()) };
    Some(to.replacen('*', name.strip_prefix(start)?.strip_suffix(end)?, 1))
}
