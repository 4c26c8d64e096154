//! What `status`, `doctor` and `verify` say of the exports of this user's trail, and to root of everyone's.

use std::path::Path;

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::{MACHINE_FILE, MachinePolicy};
use agent_shim_probe_protocol::Head;
use agent_shim_session::probe::configured_socket;
use agent_shim_sys::terminal::{counted, plain};
use agent_shim_trail::{Cursor, Trail};
use anyhow::Result;
use jiff::SignedDuration;

use super::config::{self, Config};
use super::feed::Feed;
use super::owner::Owner;
use super::progress::Progress;
use super::{FORMATS, Format, machine};

/// An export whose oldest unsent event is older than this is behind.
const MAX_LAG: SignedDuration = SignedDuration::from_mins(5);

const UP_TO_DATE: &str = "is up to date";

pub struct Health {
    pub text: String,
    pub is_behind: bool,
}

/// The user's own export and the machine's, each with the word for it.
fn exports(dirs: &Dirs) -> [(&'static str, Feed); 2] {
    let owner = Owner { uid: rustix::process::geteuid().as_raw(), gid: 0 };
    [
        ("your", Feed::own(dirs.state.clone())),
        ("the machine's", machine::feed(String::new(), owner, dirs.state.clone())),
    ]
}

/// Each head that an export holds, and who that is.
pub fn heads(dirs: &Dirs) -> Result<Vec<(String, Head)>> {
    let mut heads = Vec::new();
    for ((whose, feed), receiver) in
        exports(dirs).iter().flat_map(|it| Cursor::EXPORTS.map(|cursor| (it, cursor)))
    {
        let Progress { broken, sent, .. } = Progress::read(&feed.progress_file(receiver))?;
        let held = broken.into_iter().chain(sent).filter(|head| !head.hash.is_empty());
        heads.extend(held.map(|head| (format!("{whose} {} export", receiver.name()), head)));
    }
    Ok(heads)
}

/// One for each receiver that is set up.
pub fn of_exports(trail: &Trail, dirs: &Dirs) -> Vec<Health> {
    let [own, machines] = exports(dirs);
    let file = dirs.state.join(config::FILE);
    let own_receivers = match file.exists().then(|| Config::read(&file)).transpose() {
        Ok(config) => config.map(|it| it.targets.map(|target| target.is_some())),
        Err(error) => return vec![Health { text: format!("{error:#}"), is_behind: true }],
    };
    let policy = MachinePolicy::read()
        .ok()
        .flatten()
        .map(|it| [it.export.otlp.is_some(), it.export.webhook.is_some()]);
    let is_root = rustix::process::geteuid().is_root();
    let machines = match is_root && policy.is_some_and(|it| it.contains(&true)) {
        true => machine::feeds(&configured_socket(dirs)),
        false => vec![machines.1],
    };
    let mut lines = Vec::new();
    for (whose, feeds, receivers, file, remedy) in [
        (own.0, vec![own.1], own_receivers, file.as_path(), "run `agent-shim export`"),
        (
            "the machine's",
            machines,
            policy,
            Path::new(MACHINE_FILE),
            "see `systemctl status agent-shim-export`",
        ),
    ] {
        for (format, _) in
            FORMATS.iter().zip(receivers.unwrap_or_default()).filter(|(_, is_set_up)| *is_set_up)
        {
            let (name, before) = (format!("{whose} {} export", format.cursor.name()), lines.len());
            for feed in &feeds {
                let is_own = feed.owner.is_none() && feed.state == dirs.state;
                let Health { text, is_behind } =
                    check(is_own.then_some(trail), feed, format, file, remedy).unwrap_or_else(|error| {
                        Health { text: format!("is unknown: {error:#}"), is_behind: true }
                    });
                let of = match feed.owner {
                    _ if is_own || !is_root => String::new(),
                    Some(_) => format!(" for {}", feed.source.user),
                    None => " of alerts".into(),
                };
                if text != UP_TO_DATE {
                    lines.push(Health { text: plain(format!("{name}{of} {text}")).to_string(), is_behind });
                }
            }
            if lines.len() == before {
                lines.push(Health { text: format!("{name} {UP_TO_DATE}"), is_behind: false });
            }
        }
    }
    lines
}

/// `own` is the trail, if this is its user's own export.
fn check(own: Option<&Trail>, feed: &Feed, format: &Format, config: &Path, remedy: &str) -> Result<Health> {
    if feed.owner.is_none() && !feed.state.exists() {
        return Ok(Health { text: format!("has never run; {remedy}"), is_behind: true });
    }
    let mut progress = Progress::read(&feed.progress_file(format.cursor))?;
    if let (Some(trail), None) = (own, &progress.sent) {
        progress.sent = trail.position(format.cursor)?.map(|seq| Head { seq, ..Head::default() });
    }
    let query = progress.query(feed, format.first(config), 1);
    let is_mine = feed.owner.is_some_and(|owner| owner.uid == rustix::process::geteuid().as_raw());
    let mut batch = if is_mine { query.answer() } else { feed.read(&query) }?;
    let oldest = batch.stretch.events.pop();
    let is_late = oldest.as_ref().is_some_and(|it| agent_shim_trail::now().duration_since(it.time) > MAX_LAG);
    let is_behind = is_late || progress.failure.is_some();
    let mut text = match oldest {
        None if !is_behind => UP_TO_DATE.into(),
        None => "is stuck".into(),
        Some(oldest) => {
            let count = counted(batch.newest.saturating_sub(oldest.seq).saturating_add(1) as usize, "event");
            format!("is behind by {count}, since {}", oldest.time.strftime("%F %T UTC"))
        }
    };
    if is_behind {
        text += &format!("; {}", progress.failure.as_deref().unwrap_or(remedy));
    }
    if let Some(reason) = progress.rejection {
        text += &format!(
            "; it dropped {} that the receiver rejected ({reason})",
            counted(progress.rejected as usize, "event")
        );
    }
    if progress.pruned > 0 {
        text += &format!("; the trail pruned {} unsent", counted(progress.pruned as usize, "event"));
    }
    Ok(Health { text, is_behind })
}
