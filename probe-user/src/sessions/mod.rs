//! The live sessions. Each has a cgroup, and a file in the probe's state so that it outlives a restart.

mod feed;
mod outbox;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use agent_shim_probe_protocol::{Fact, Launch, Session};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::feed::Feed;
pub use self::outbox::Outbox;
use crate::cgroup::{self, Cgroup, Hierarchy};
use crate::history::History;
use crate::kernel::Kernel;
use crate::process::Process;

const MAX_PER_USER: usize = 512;

#[derive(Serialize, Deserialize)]
struct Live {
    about: Session,
    cgroup: Cgroup,
    /// Present while a watcher is connected.
    #[serde(skip)]
    feed: Option<Feed>,
}

pub struct Sessions {
    kernel: Arc<Kernel>,
    folder: PathBuf,
    pub history: History,
    /// By cgroup id.
    live: Mutex<HashMap<u64, Live>>,
}

/// A watcher's hold on its session's events.
pub struct Subscription {
    sessions: Arc<Sessions>,
    cgroup: u64,
    pub outbox: Arc<Outbox>,
    skipped_before: u64,
}

impl Sessions {
    /// Takes up the sessions that an earlier probe left.
    pub fn restore(kernel: Arc<Kernel>, state: &Path) -> Result<Self> {
        let folder = state.join("sessions");
        fs::create_dir_all(&folder)?;
        let (mut live, history) = (HashMap::new(), History::open(state)?);
        for file in fs::read_dir(&folder)? {
            let file = file?.path();
            match serde_json::from_slice::<Live>(&fs::read(&file)?) {
                Ok(session) if !session.cgroup.remove() => {
                    kernel.add_session(session.cgroup.id, session.about.uid)?;
                    live.insert(session.cgroup.id, session);
                }
                ended => {
                    ended
                        .iter()
                        .for_each(|it| history.add(it.about.uid, &it.about.launch.session, Fact::Ended));
                    fs::remove_file(file)?
                }
            }
        }
        Ok(Self { kernel, folder, history, live: Mutex::new(live) })
    }

    fn live(&self) -> MutexGuard<'_, HashMap<u64, Live>> {
        self.live.lock().unwrap()
    }

    /// Moves `process`, which connected as `uid`, into a new cgroup beneath its own.
    pub fn register(
        self: &Arc<Self>,
        hierarchy: &Hierarchy,
        process: Process,
        uid: u32,
        launch: Launch,
    ) -> Result<Subscription> {
        let name = &launch.session;
        check_id(name)?;
        // The socket may have outlived the process that connected it, and the pid be another user's by now.
        ensure!(
            process.uids().is_some_and(|[_, effective]| effective == uid),
            "the process that connected is gone"
        );
        let parent =
            hierarchy.of(process).context("this process is outside the cgroup that the probe watches")?;
        ensure!(!self.contains(&parent), "this process is in a session already");
        let count = self.live().values().filter(|live| live.about.uid == uid).count();
        ensure!(count < MAX_PER_USER, "a user can have at most {MAX_PER_USER} sessions at once");

        let cgroup = Cgroup::create(&parent, name)?;
        let (agent, worktree) = (launch.agent.clone(), launch.worktree.clone());
        self.history.add(uid, name, Fact::Started { agent, worktree, pid: process.0 });
        let about =
            Session { launch, uid, user: crate::user_name(uid), pid: process.0, started: crate::now() };
        let mut session = Live { about, cgroup: cgroup.clone(), feed: None };
        if let Err(error) = serde_json::to_vec(&session)
            .map_err(Into::into)
            .and_then(|json| fs::write(self.file(&cgroup), json))
        {
            tracing::warn!(%error, "a session will not outlive a restart");
        }
        // From here on a failure drops the subscription, and `remove_ended` cleans up.
        let subscription = self.subscribe(&mut session);
        self.live().insert(cgroup.id, session);
        self.kernel.add_session(cgroup.id, uid)?;
        cgroup.admit(process)?;
        Ok(subscription)
    }

    pub fn resume(self: &Arc<Self>, uid: u32, id: &str) -> Result<Subscription> {
        let mut live = self.live();
        let session = live
            .values_mut()
            .find(|live| live.about.uid == uid && live.about.launch.session == id && live.feed.is_none());
        Ok(self.subscribe(session.context("you have no such session that lacks a watcher")?))
    }

    fn subscribe(self: &Arc<Self>, session: &mut Live) -> Subscription {
        let outbox = Arc::clone(&session.feed.insert(Feed::default()).outbox);
        let skipped_before = self.kernel.skipped_syscalls();
        Subscription { sessions: Arc::clone(self), cgroup: session.cgroup.id, outbox, skipped_before }
    }

    fn file(&self, cgroup: &Cgroup) -> PathBuf {
        self.folder.join(format!("{}.json", cgroup.id))
    }

    /// Whether this cgroup is a session's.
    pub fn contains(&self, cgroup: &Path) -> bool {
        cgroup::id_of(cgroup).is_ok_and(|id| self.has_cgroup(id))
    }

    pub fn has_cgroup(&self, id: u64) -> bool {
        self.live().contains_key(&id)
    }

    pub fn list(&self, visible: impl Fn(u32) -> bool) -> Vec<Session> {
        let mut sessions: Vec<_> = self
            .live()
            .values()
            .filter(|live| visible(live.about.uid))
            .map(|live| live.about.clone())
            .collect();
        sessions.sort_by_key(|session| session.started);
        sessions
    }

    /// Passes on to the watchers all that the kernel has recorded so far.
    pub fn deliver(&self) {
        let mut live = self.live();
        self.kernel.writes.catch_up(|record| {
            if let Some(feed) = live.get_mut(&record.header.cgroup).and_then(|session| session.feed.as_mut())
            {
                feed.take(record);
            }
        });
        live.values().filter_map(|session| session.feed.as_ref()).for_each(|feed| feed.outbox.announce());
    }

    /// Forgets the sessions that have neither a watcher nor a process left.
    pub fn remove_ended(&self) {
        let unwatched: Vec<_> =
            self.live().values().filter(|live| live.feed.is_none()).map(|live| live.cgroup.clone()).collect();
        for cgroup in unwatched.iter().filter(|cgroup| cgroup.remove()) {
            self.kernel.remove_session(cgroup.id);
            let ended = self.live().remove(&cgroup.id);
            ended.iter().for_each(|it| self.history.add(it.about.uid, &it.about.launch.session, Fact::Ended));
            let _ = fs::remove_file(self.file(cgroup));
        }
    }
}

pub fn check_id(id: &str) -> Result<()> {
    let is_plain = (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    ensure!(is_plain, "a session's id must be 1 to 64 letters and digits");
    Ok(())
}

impl Subscription {
    /// How many events may be missing so far.
    pub fn lost(&self) -> u64 {
        let kernel = &self.sessions.kernel;
        kernel.lost_writes(self.cgroup)
            + self.outbox.dropped()
            + kernel.skipped_syscalls().saturating_sub(self.skipped_before)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(session) = self.sessions.live().get_mut(&self.cgroup) {
            session.feed = None;
        }
    }
}
