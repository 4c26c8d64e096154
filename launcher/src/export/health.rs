//! What `status`, `doctor` and `verify` say of the exports of this user's trail.

use std::path::Path;

use agent_shim_fs::dirs::Dirs;
use agent_shim_policy::{MACHINE_FILE, MachinePolicy};
use agent_shim_probe_protocol::Head;
use agent_shim_sys::terminal::counted;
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
    let mut lines = Vec::new();
    for ((whose, feed), receivers, file, remedy) in [
        (own, own_receivers, file.as_path(), "run `agent-shim export`"),
        (machines, policy, Path::new(MACHINE_FILE), "see `systemctl status agent-shim-export`"),
    ] {
        for (format, _) in
            FORMATS.iter().zip(receivers.unwrap_or_default()).filter(|(_, is_set_up)| *is_set_up)
        {
            let Health { text, is_behind } = check(trail, &feed, format, file, remedy)
                .unwrap_or_else(|error| Health { text: format!("is unknown: {error:#}"), is_behind: true });
            lines.push(Health { text: format!("{whose} {} export {text}", format.cursor.name()), is_behind });
        }
    }
    lines
}

fn check(trail: &Trail, feed: &Feed, format: &Format, config: &Path, remedy: &str) -> Result<Health> {
    let mut progress = Progress::read(&feed.progress_file(format.cursor))?;
    if feed.owner.is_none() && progress.sent.is_none() {
        progress.sent = trail.position(format.cursor)?.map(|seq| Head { seq, ..Head::default() });
    }
    let (start, _) = progress.query(feed, format.first(config), 1).start(trail)?;
    let oldest = trail.events_after(start.seq, None, 1)?.pop();
    let is_late = oldest.as_ref().is_some_and(|it| agent_shim_trail::now().duration_since(it.time) > MAX_LAG);
    let is_behind = is_late || progress.failure.is_some();
    let mut text = match oldest {
        None if !is_behind => "is up to date".into(),
        None => "is stuck".into(),
        Some(oldest) => {
            let count = counted((trail.newest_event()? - oldest.seq + 1) as usize, "event");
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
