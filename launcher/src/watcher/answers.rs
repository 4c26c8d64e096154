//! Answering the hook, the wrappers and nested shims, by the policy as it stood at launch.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::Duration;

use agent_shim_policy::{Command, normalize};

use super::Watch;
use crate::allow::Grant;
use crate::gate::{self, Admission, Door, Intent, Question};
use crate::paths::{self, lies_in};
use crate::trail::Event;
use crate::{wall, wire};

const PATIENCE: Duration = Duration::from_secs(10);

pub fn serve(watch: &'static Watch, gate: &UnixListener) {
    for stream in gate.incoming() {
        // Without an answer the asker refuses by itself.
        let spawned =
            stream.and_then(|stream| std::thread::Builder::new().spawn(move || watch.answer(&stream)));
        if spawned.is_err() {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Watch {
    fn answer(&self, stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        match wire::receive(stream)? {
            Question::MayStart(agent) => wire::send(stream, &self.admit(&agent)),
            Question::MayDo(door, intents) => {
                self.model_has_acted.fetch_or(matches!(door, Door::Hook), Ordering::Relaxed);
                wire::send(stream, &intents.iter().try_for_each(|it| self.judge(door, it)))
            }
        }
    }

    fn judge(&self, door: Door, intent: &Intent) -> Result<(), String> {
        let refusal = match intent {
            Intent::Run(pipeline) => self.judge_commands(pipeline, door),
            Intent::Read(path) => self.judge_read(&normalize(path)),
            Intent::Write(path) => self.judge_write(&normalize(path)),
        };
        refusal.map_or(Ok(()), |(event, reason)| {
            self.deny(event);
            Err(reason)
        })
    }

    fn judge_commands(&self, pipeline: &[Command], door: Door) -> Option<(Event, String)> {
        self.launch.plan.policy.denied_command(pipeline).map(|rule| gate::denial(pipeline, rule, door))
    }

    fn judge_read(&self, path: &Path) -> Option<(Event, String)> {
        let rule = self.launch.plan.may_read(path, &self.snapshot).err()?;
        let (allow, path) = (Grant::Read { path: path.into() }.command(), self.shown(path));
        let reason = format!(
            "{path} is secret: {rule}. It is intact outside this session. Work without its contents, \
             or ask the operator to run `{allow}`."
        );
        Some((Event::ReadDenied { path, rule }, reason))
    }

    /// A write that no rule grants is left to the kernel, which knows the session's own folders too.
    fn judge_write(&self, path: &Path) -> Option<(Event, String)> {
        let plan = &self.launch.plan;
        let Some(rule) = plan.guard_against_write(path, &self.snapshot) else {
            self.foresee_refusal(&paths::real(path));
            return None;
        };
        let allow = plan.policy_guards(path).then(|| Grant::Write { path: path.into() }.command());
        let allow =
            allow.map(|command| format!(" The operator can lift this with `{command}`.")).unwrap_or_default();
        let path = self.shown(path);
        let reason = format!(
            "{path} may not be changed: {rule}. Change only what the task's scope and the policy allow, \
             keep temporary files in $TMPDIR, and tell the operator what else would have to change.{allow}"
        );
        Some((Event::WriteDenied { path, rule, program: None }, reason))
    }

    /// Only the probe sees the kernel refuse. Without it `allow --from` goes by what the hook was told.
    fn foresee_refusal(&self, path: &Path) {
        let unjudged = [Path::new("/dev"), Path::new("/proc"), &self.launch.folder.0];
        if self.witness.get().is_none()
            && !unjudged.iter().any(|folder| path.starts_with(folder))
            && let Err(rule) = self.launch.plan.may_write(path, &self.snapshot)
        {
            self.deny(Event::WriteDenied { path: self.shown(path), rule, program: None });
        }
    }

    fn shown(&self, path: &Path) -> String {
        self.launch.plan.shown(path).to_string_lossy().into()
    }

    /// An agent may always start itself, which needs nothing that it does not have.
    fn admit(&self, name: &str) -> Result<Admission, String> {
        let (plan, folder) = (&self.launch.plan, &self.launch.folder);
        let host = plan.order.agent_name();
        let guest = plan.guests.iter().find(|guest| guest.agent.name() == name).map(|guest| &guest.policy);
        let Some(policy) = guest.or((name == host).then_some(&plan.policy)) else {
            let file = plan.policy_file.display();
            let rule = format!("`agents.{host}.may_start: [{name}]` in {file} would allow it");
            self.deny(Event::CommandDenied {
                command: name.into(),
                rule: rule.clone(),
                door: Door::Shim.to_string(),
            });
            return Err(format!("{host} may not start {name}; {rule}"));
        };
        let caches = plan.files.caches.each.iter().map(|cache| cache.operators.clone());
        let private =
            [folder.tmp(), plan.files.caches.own(), PathBuf::from("/tmp")].into_iter().chain(caches);
        let writable = plan.files.granted().into_iter().chain(private).chain(wall::devices());
        let writable = writable.filter(|path| !lies_in(path, &plan.files.hidden)).map(Into::into).collect();
        Ok(Admission {
            policy: policy.clone(),
            briefing: plan.briefing(),
            proxy: self.launch.proxy_address(),
            writable,
        })
    }
}
