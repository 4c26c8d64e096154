//! `install --system` and `uninstall --system`: the shims for every user of the machine.

use std::path::Path;
use std::{env, fs};

use agent_shim_agents::Agent;
use agent_shim_agents::real::{LAUNCHER, SYSTEM_DIRS, kept_program};
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::files::is_program;
use agent_shim_fs::links::real;
use agent_shim_policy::{MACHINE_FILE, MachinePolicy};
use agent_shim_session::plan::{RUN, machine_alone};
use agent_shim_session::probe;
use agent_shim_sys::kernel::Kernel;
use agent_shim_sys::terminal::{detail, say};
use anyhow::{Result, ensure};

use super::record::{Change, RECORD, Record, has_systemd, run};
use super::{is_ours, is_taken, refuse_to_lose_a_program, shims};

const SYSTEMCTL: &str = "/bin/systemctl";
const EXPORT: &str = "agent-shim-export.service";
const PROBE_ENABLED: &str = "/etc/systemd/system/multi-user.target.wants/agent-shim-probe.service";
const PROFILE: &str = "/etc/profile.d/agent-shim.sh";
const STARTER_POLICY: &str =
    "# The policy for every user of this machine. See machine.md in the manual.\nversion: 1\n";

pub fn install(names: &[String]) -> Result<()> {
    let (mut record, dirs) = (Record::read()?, Dirs::find()?);
    // A shim that cannot work must not displace an agent that does.
    Kernel::detect()?;
    let policy = MachinePolicy::read()?
        .map(|it| anyhow::Ok((it.needs_probe, machine_alone(it, &dirs, RUN)?)))
        .transpose()?;
    let places = SYSTEM_DIRS.map(|dir| Dirs { bin: dir.into(), ..dirs.clone() });
    // Root's own policy and agents are not everyone's.
    let nobodys = Path::new(RECORD).with_file_name("");
    let agents =
        &shims::wanted(names, &Dirs { home: nobodys.clone(), config: nobodys, ..places[0].clone() })?;
    for place in &places {
        agents.iter().try_for_each(|agent| refuse_to_lose_a_program(agent.name(), place))?;
    }
    place_launcher(&mut record)?;
    if policy.is_none() {
        record.write(MACHINE_FILE.as_ref(), STARTER_POLICY.as_bytes(), 0o644)?;
    }
    for (place, agent) in places.iter().flat_map(|place| agents.iter().map(move |agent| (place, agent))) {
        let (shim, kept) = (place.bin.join(agent.name()), kept_program(agent.name(), place));
        if is_taken(&shim) && !is_ours(&shim) {
            record.make(&kept, || {
                fs::rename(&shim, &kept).map(|()| Change::Moved { from: shim.clone(), to: kept.clone() })
            })?;
        }
        if !is_taken(&shim) {
            record.link(&shim, LAUNCHER.as_ref())?;
        }
    }
    if !is_taken(PROFILE.as_ref()) || record.has_made(PROFILE.as_ref()) {
        record.write(PROFILE.as_ref(), profile(agents).as_bytes(), 0o644)?;
    }
    if policy.is_some_and(|(needs_probe, policy)| needs_probe && !probe::answers(&policy)) {
        start_probe(&mut record)?;
    }
    has_systemd().then(|| start_export(&mut record)).transpose()?;
    say("installed for every user; in shells that are already open run `hash -r`");
    Ok(())
}

pub fn is_installed() -> bool {
    Path::new(RECORD).exists()
}

pub fn uninstall() -> Result<()> {
    if !Record::read()?.undo()? {
        say("`install --system` has changed nothing here");
        return Ok(());
    }
    has_systemd().then(|| run(&[SYSTEMCTL, "daemon-reload"])).transpose()?;
    say("uninstalled for every user");
    if Path::new(MACHINE_FILE).exists() {
        detail(format_args!("kept {MACHINE_FILE}, which still binds those who have shims of their own"));
    }
    if let Ok(Some(machine)) = MachinePolicy::read()
        && machine.unshimmed == agent_shim_policy::Unshimmed::Stop
    {
        detail(
            "while a probe runs, its `unshimmed: stop` kills everyone else's agents; remove that key or stop the probe",
        );
    }
    Ok(())
}

/// A package's launcher is used where it lies, so that an upgrade reaches the shims. Any other is copied.
fn place_launcher(record: &mut Record) -> Result<()> {
    let (this, usual) = (env::current_exe()?, SYSTEM_DIRS.map(|dir| Path::new(dir).join(LAUNCHER)));
    let program = usual.iter().find(|path| **path == this).unwrap_or(&usual[0]);
    for path in usual.iter().filter(|path| **path != this && is_taken(path) && !record.has_made(path)) {
        ensure!(
            path.canonicalize().is_ok_and(|it| it == this),
            "{0} is another installation; run `{0} install --system`, or remove it first",
            path.display()
        );
    }
    if *program != this {
        record.write(program, &fs::read("/proc/self/exe")?, 0o755)?;
    }
    let others =
        usual.iter().filter(|path| *path != program && path.canonicalize().ok().as_ref() != Some(program));
    others.into_iter().try_for_each(|path| record.link(path, program))
}

/// Installers put their own folder first on PATH, after this file is read. A function comes before PATH.
fn profile(agents: &[Agent]) -> String {
    let names = agents
        .iter()
        .map(|agent| agent.name())
        .filter(|name| name.bytes().all(|it| it.is_ascii_alphabetic()));
    let functions = names.map(|name| format!("{name}() {{ {}/{name} \"$@\"; }}\n", SYSTEM_DIRS[0]));
    format!(
        "# Made by `agent-shim install --system`. These names mean the shims, whatever PATH becomes.\n{}",
        String::from_iter(functions)
    )
}

fn start_probe(record: &mut Record) -> Result<()> {
    let this = env::current_exe()?;
    let beside = ["../sbin/agent-shim-probe", "agent-shim-probe"].map(|it| real(&this.with_file_name(it)));
    let Some(program) =
        beside.iter().find(|path| is_program(path) && has_systemd()).and_then(|it| it.to_str())
    else {
        say(format_args!("{MACHINE_FILE} needs the probe, and none runs; {}", probe::REMEDY));
        return Ok(());
    };
    // One that was set up before is not ours to take away.
    if !Path::new(PROBE_ENABLED).is_symlink() {
        // Its copy outlasts a checkout, until a package takes over. Whichever exists is run.
        for installed in ["/usr/sbin/agent-shim-probe", "/usr/local/sbin/agent-shim-probe"] {
            record.add(Change::Started { undo: vec![installed.into(), "uninstall".into()] })?;
        }
    }
    run(&[program, "install"])
}

/// It idles until the policy names a receiver, so that an edit needs no second step.
fn start_export(record: &mut Record) -> Result<()> {
    let unit = Path::new("/etc/systemd/system").join(EXPORT);
    // The administrator's unit stays, and moves to the new program too. A link may mask it.
    if is_taken(&unit) && !record.has_made(&unit) {
        return if unit.is_file() { run(&[SYSTEMCTL, "try-restart", EXPORT]) } else { Ok(()) };
    }
    record.write(&unit, include_bytes!("../../agent-shim-export.service"), 0o644)?;
    record.add(Change::Started {
        undo: [SYSTEMCTL, "disable", "--quiet", "--now", EXPORT].map(Into::into).into(),
    })?;
    run(&[SYSTEMCTL, "enable", "--quiet", EXPORT])?;
    run(&[SYSTEMCTL, "restart", EXPORT])
}
