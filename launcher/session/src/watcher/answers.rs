//! Answering the hook, the wrappers and nested shims, by the policy as it stood at launch.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use agent_shim_fs::links;
use agent_shim_fs::paths::normalize;
use agent_shim_policy::{Command, Effect, Grant, Reason, wild};
use agent_shim_sweep::steps::Call;
use agent_shim_sys::wire;
use agent_shim_trail::Event;

use super::Watch;
use crate::gate;
use crate::gate::{Door, Intent, NestedStart, Question};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Further askers wait their turn.
const MAX_THREADS: usize = 8;

/// Whether the latest tool call is one that the agent's own sandbox would have let out. A process has one watcher.
pub(super) static IS_ESCALATED: AtomicBool = AtomicBool::new(false);

/// Starts one more thread that answers. The last idle one starts the next.
pub fn serve(watch: &'static Watch) -> io::Result<()> {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    static IDLE: AtomicUsize = AtomicUsize::new(0);
    let work = move || loop {
        IDLE.fetch_add(1, Ordering::Relaxed);
        let asker = watch.launch.gate.accept();
        if IDLE.fetch_sub(1, Ordering::Relaxed) == 1 {
            let _ = serve(watch);
        }
        // Without an answer the asker refuses by itself.
        match asker {
            Ok((stream, _)) => _ = watch.answer(&stream),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    if STARTED.fetch_add(1, Ordering::Relaxed) < MAX_THREADS {
        std::thread::Builder::new().spawn(work)?;
    }
    Ok(())
}

impl Watch {
    fn answer(&'static self, stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        match wire::receive_at_most(stream, gate::MAX_QUESTION_BYTES)? {
            Question::MayStart(agent) => wire::send(stream, &self.admit(&agent)),
            Question::MayDo(door, intents) => wire::send(stream, &self.may_do(door, &intents)),
            Question::MayCall(call, intents) => {
                let answer = self.may_do(Door::Hook, &intents);
                let call = self.begin_step(call, &intents, answer.is_err());
                let sent = wire::send(stream, &answer);
                if let Some(Call { step, tool, command, .. }) = call {
                    self.recorder.log(&Event::Step { step, tool, command });
                }
                sent
            }
            Question::Notes(moment, failures) => wire::send(stream, &self.note_moment(&moment, &failures)),
            Question::Guarded => {
                let own = self.launch.places.all.iter().map(|place| &place.path);
                let secrets = super::reseal::Reseal::new(self).secrets();
                let all = secrets.iter().chain(&self.read_only).chain(own);
                let is_guarded = |path: &&PathBuf| self.snapshot.rule(path).forbidden().is_some();
                wire::send(stream, &Vec::from_iter(all.filter(is_guarded).map(|path| path.as_os_str())))
            }
        }
    }

    fn may_do(&self, door: Door, intents: &[Intent]) -> Result<bool, String> {
        if matches!(intents, [Intent::AskToRead(line)] if super::unasked::approve(&self.launch.plan, line)) {
            return Ok(true);
        }
        if matches!(door, Door::Hook) {
            self.recorder.model_has_acted.store(true, Ordering::Relaxed);
            IS_ESCALATED.store(intents.iter().any(|it| matches!(it, Intent::Escalation)), Ordering::Relaxed);
        }
        intents.iter().try_for_each(|it| self.judge(door, it)).map(|()| self.needs_no_question(intents))
    }

    fn judge(&self, door: Door, intent: &Intent) -> Result<(), String> {
        if let Intent::Read(path) | Intent::Write(path) = intent {
            gate::check_length(path)?;
        }
        let refusal = match intent {
            Intent::Run(pipeline) => self.judge_commands(pipeline, door),
            Intent::Read(path) => self.judge_read(&self.launch.places.original(&normalize(path))),
            Intent::Write(path) => self.judge_write(&self.launch.places.original(&normalize(path))),
            Intent::ChangeGit(command, dir) => self.judge_git(command, dir, door),
            Intent::Escalation | Intent::AskToRead(_) => None,
        };
        refusal.map_or(Ok(()), |(event, reason)| {
            self.recorder.deny(event);
            Err(reason)
        })
    }

    fn judge_commands(&self, pipeline: &[Command], door: Door) -> Option<(Event, String)> {
        self.grants.plan().policy.denied_part(pipeline).map(|(part, rule)| gate::denial(part, rule, door))
    }

    /// A line that the hook could not read is left to the agent's question.
    fn needs_no_question(&self, intents: &[Intent]) -> bool {
        let pipelines =
            intents.iter().filter_map(|it| if let Intent::Run(all) = it { Some(all) } else { None });
        let names: Vec<_> = pipelines.flatten().flat_map(|command| &command.names).collect();
        self.launch.plan.policy.adopted.iter().any(|rule| match &rule.effect {
            Effect::ApproveCommands { except } => {
                !names.is_empty() && !except.iter().any(|glob| names.iter().any(|name| wild(glob, name)))
            }
            _ => false,
        })
    }

    pub(super) fn judge_git(&self, command: &Command, dir: &Path, door: Door) -> Option<(Event, String)> {
        let refusal = gate::git::refusal(&self.launch.plan, command, dir);
        let (origin, reason) = refusal.filter(|_| !IS_ESCALATED.load(Ordering::Relaxed))?;
        Some((gate::denial(std::slice::from_ref(command), origin, door).0, reason))
    }

    /// No grant lifts a rule in the agent's own settings.
    pub(super) fn remedy(&self, rule: &Reason, grant: Grant) -> String {
        let mut adopted = self.launch.plan.policy.adopted.iter().filter(|it| !it.is_default());
        let bounds = &self.launch.plan.policy.bounds;
        match adopted.find(|it| *rule == Reason::from(&it.origin)) {
            Some(setting) => format!("change {}", setting.origin.place()),
            None if rule.is_machine() || bounds.forbid(&grant) => bounds.whom_to_ask.clone(),
            None => format!("run `{}`", grant.command()),
        }
    }

    fn judge_read(&self, path: &Path) -> Option<(Event, String)> {
        let ruling = self.snapshot.rule(path);
        let rule = ruling.read().err().filter(|_| !self.launch.plan.shows_copy(path))?;
        let remedy = ruling.listed_guard().map(|_| self.remedy(&rule, Grant::Read { path: path.into() }));
        let remedy = remedy.map(|remedy| format!(", or ask the operator to {remedy}")).unwrap_or_default();
        let path = self.shown(path);
        let reason = format!(
            "{path} is secret: {rule}. It is intact outside this session. Work without its contents{remedy}."
        );
        Some((Event::ReadDenied { path, rule: rule.into(), program: None }, reason))
    }

    /// A write that no rule grants is left to the kernel, which knows the session's own folders too.
    fn judge_write(&self, path: &Path) -> Option<(Event, String)> {
        let ruling = self.snapshot.rule(path);
        let outside = || self.launch.plan.outside_workspace(path).map(Reason::Other);
        let in_git = || self.launch.plan.git_rule(path).map(|(origin, _)| origin.into());
        let Some(rule) = ruling.forbidden().or_else(outside).or_else(in_git) else {
            self.foresee_refusal(&links::real(path));
            return None;
        };
        let allow = ruling.listed_guard().map(|_| self.remedy(&rule, Grant::Write { path: path.into() }));
        let allow =
            allow.map(|remedy| format!(" To lift this, the operator can {remedy}.")).unwrap_or_default();
        let path = self.shown(path);
        let reason = format!(
            "{path} may not be changed: {rule}. Change only what the task's scope and the policy allow, \
             keep temporary files in $TMPDIR, and tell the operator what else would have to change.{allow}"
        );
        Some((Event::WriteDenied { path, rule: rule.into(), program: None }, reason))
    }

    /// Only the probe sees the kernel refuse. Without it `allow --from` goes by what the hook was told.
    fn foresee_refusal(&self, path: &Path) {
        let unjudged = [Path::new("/dev"), Path::new("/proc"), &self.launch.dir.0];
        if self.client.get().is_none()
            && !unjudged.iter().any(|dir| path.starts_with(dir))
            && let Err(rule) = self.snapshot.rule(path).write()
        {
            self.recorder.deny(Event::WriteDenied {
                path: self.shown(path),
                rule: rule.into(),
                program: None,
            });
        }
    }

    fn shown(&self, path: &Path) -> String {
        self.launch.plan.shown(path).to_string_lossy().into()
    }

    /// An agent may always start itself, but the second wall keeps its login from a command.
    fn admit(&self, name: &str) -> Result<NestedStart, String> {
        let (plan, dir) = (&self.launch.plan, &self.launch.dir);
        let host = plan.options.agent_name();
        if agent_shim_agents::Agent::named(name).is_none()
            && !plan.policy.described.iter().any(|it| it == name)
        {
            return Err("there is no such agent".into());
        }
        let child = plan.children.iter().find(|child| child.agent.name() == name).map(|child| &child.policy);
        let Some(policy) = child.or((name == host).then_some(&plan.policy)) else {
            let file = plan.policy_file.display();
            let rule = format!("`agents.{host}.may_start: [{name}]` in {file} would allow it");
            self.recorder.deny(Event::CommandDenied {
                command: name.into(),
                rule: Reason::other(&rule).into(),
                door: Door::Shim.to_string(),
            });
            return Err(format!("{host} may not start {name}; {rule}"));
        };
        let own = [dir.tmp()];
        let writable = plan
            .judge
            .granted
            .starts()
            .chain(plan.judge.private.starts())
            .chain(own.iter().map(PathBuf::as_path));
        let writable = writable.filter(|path| !plan.judge.hidden.covers(path)).map(Into::into).collect();
        Ok(NestedStart {
            policy: policy.clone(),
            adopted: plan.policy.adopted.iter().map(|rule| rule.origin.clone()).collect(),
            briefing: plan.briefing(),
            proxy: self.launch.proxy_address(),
            writable,
            is_guest: child.is_some(),
        })
    }
}
