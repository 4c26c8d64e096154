//! Errands on the operator's desktop. Its sockets would let a session start programs and type into windows, so the
//! watcher runs the operator's own tool, with arguments of its own making, in place of the one that was called.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Command as Process, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use agent_shim_agents::desktop::{asks_wsl_for_image, has_display, is_set};
use agent_shim_agents::endpoint;
use agent_shim_fs::links::real;
use agent_shim_policy::{Command, Destination};
use agent_shim_sys::ready::is_ready;
use agent_shim_sys::signal;
use agent_shim_sys::sync::locked;
use anyhow::{Context, Result, bail, ensure};
use rustix::event::PollFlags;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::Watch;
use crate::logins::outside::AgentWritable;
use crate::plan::Plan;

const OPENERS: [&str; 5] = ["xdg-open", "sensible-browser", "x-www-browser", "kde-open", "kde-open5"];
const NOTIFY_OPTIONS_WITH_VALUE: &str = "-u -t -a -i -c -h -r -n -A --urgency --expire-time --app-name --icon --category --hint --replace-id --app-icon --action";
/// The way to the desktop often lies in /tmp. PATH has been seen to.
const LEFT_ALONE: [&str; 5] =
    ["DBUS_SESSION_BUS_ADDRESS", "ICEAUTHORITY", "PATH", "XAUTHORITY", "XDG_RUNTIME_DIR"];
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
const MAX_IMAGE: u64 = 64 << 20;
const MAX_URL: usize = 8192;
const MAX_TEXT: usize = 500;
const MAX_PER_MINUTE: usize = 20;
const PASTE_TIMEOUT: Duration = Duration::from_secs(5);
/// An opener that has had to start the browser lasts as long as that does.
const EARLY_FAILURE: Duration = Duration::from_secs(2);

pub enum Errand {
    Open(String),
    Notify(Vec<String>),
    /// Only an image, and only for the agent's own process.
    Paste {
        only_type: bool,
    },
}

impl Errand {
    /// `program` is the real path of what is called.
    pub fn of(plan: &Plan, program: &Path, Command { names, args }: &Command) -> Option<Self> {
        let has = |words: &[&str]| args.iter().any(|arg| words.iter().any(|word| arg.ends_with(word)));
        let is_browser = |name| std::env::var_os("BROWSER").is_some_and(|it| Path::new(&it).ends_with(name));
        let name = names.first()?.as_str();
        let errand = match (name, &args[..]) {
            ("gio", [verb, address]) if verb == "open" => Self::Open(address.clone()),
            (_, [address]) if OPENERS.contains(&name) && !address.starts_with('-') => {
                Self::Open(address.clone())
            }
            // It may be as plain a program as `echo`.
            (_, [address]) if is_page(address) && is_browser(name) => Self::Open(address.clone()),
            ("notify-send", _) => Self::Notify(Some(operands(args)).filter(|all| !all.is_empty())?),
            ("xclip" | "wl-paste", _) if has(&["TARGETS", "--list-types"]) || args == &["-l"] => {
                Self::Paste { only_type: true }
            }
            ("xclip", _) if has(&["image/png"]) && has(&["-o", "-out"]) => Self::Paste { only_type: false },
            ("wl-paste", _) if has(&["image/png"]) => Self::Paste { only_type: false },
            ("sh", _) if asks_wsl_for_image(args) => Self::Paste { only_type: false },
            _ => return None,
        };
        // A program of that name in the project, such as a test's double, runs as it is.
        let is_operators =
            || tool(plan, name).is_ok_and(|tool| real(tool.get_program().as_ref()) == real(program));
        (has_display() && (matches!(errand, Self::Paste { .. }) || is_operators())).then_some(errand)
    }

    /// Returns what the program would have printed.
    pub fn run(self, watch: &Watch, is_agents: bool) -> Result<Vec<u8>> {
        let plan = watch.grants.plan();
        match self {
            Self::Open(address) => open(watch, &address, is_agents).map(|()| Vec::new()),
            Self::Notify(texts) => notify(plan, &texts).map(|()| Vec::new()),
            Self::Paste { only_type: true } => image(plan).map(|_| b"image/png\n".into()),
            Self::Paste { .. } => image(plan),
        }
    }
}

fn is_page(address: &str) -> bool {
    address.starts_with("http://") || address.starts_with("https://")
}

fn operands(args: &[String]) -> Vec<String> {
    let (mut args, mut operands) = (args.iter(), Vec::new());
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--" => operands.extend(args.by_ref().cloned()),
            option if NOTIFY_OPTIONS_WITH_VALUE.split(' ').any(|it| it == option) => _ = args.next(),
            option if option.starts_with('-') => {}
            _ => operands.push(arg.clone()),
        }
    }
    operands
}

/// A page's scripts can reach any host, so behind the network wall the session's own servers need an entry too.
fn open(watch: &Watch, address: &str, is_agents: bool) -> Result<()> {
    let plan = watch.grants.plan();
    // A browser must find the same host in it.
    let is_plain = address.len() <= MAX_URL
        && is_page(address)
        && address.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\\"`".contains(&byte));
    let destination = endpoint(address).filter(|_| is_plain).and_then(|it| Destination::parse(&it, 443)).context(
        "a session can open only a plain http or https address; give the operator the address or the path instead",
    )?;
    if plan.has_network_wall() {
        let rules = if is_agents { plan.host_rules() } else { plan.commands_host_rules() };
        if let Err(refusal) = agent_shim_net::may_reach(&rules, &plan.remedies(), &destination) {
            agent_shim_net::Reporter::refused(&watch.recorder, &refusal);
            bail!("refused to open {refusal}");
        }
    }
    take_a_turn()?;
    watch.recorder.notice(format!("a page at {destination} was opened in the operator's browser"));
    // An opener may put it in quotes for a shell, as WSL's does.
    start(tool(plan, "xdg-open")?, &[&address.replace('$', "%24").replace('\'', "%27")], None)
}

/// It says who speaks, and has no markup, button or link.
fn notify(plan: &Plan, texts: &[String]) -> Result<()> {
    let text = |index: usize| -> String {
        let chars = texts.get(index).into_iter().flat_map(|text| text.chars());
        chars.filter(|it| *it == '\n' || !it.is_control()).take(MAX_TEXT).collect()
    };
    let title = format!("{}: {}", plan.options.agent_name(), text(0));
    let body = text(1).replace('&', "&amp;").replace('<', "&lt;").replace('\\', "\\\\");
    take_a_turn()?;
    start(tool(plan, "notify-send")?, &["--app-name=agent-shim", "--", &title, &body], None)
}

fn image(plan: &Plan) -> Result<Vec<u8>> {
    let (tool, args) = match tool(plan, "wl-paste") {
        Ok(tool) if is_set("WAYLAND_DISPLAY") => (tool, &["--type", "image/png"][..]),
        _ => (tool(plan, "xclip")?, &["-selection", "clipboard", "-o", "-t", "image/png"][..]),
    };
    let (mut file, mut image) = (File::from(memfd_create("image", MemfdFlags::CLOEXEC)?), Vec::new());
    start(tool, args, Some(file.try_clone()?))?;
    file.rewind()?;
    file.take(MAX_IMAGE + 1).read_to_end(&mut image)?;
    // Some programs hand out their text whatever type is asked for.
    ensure!(image.starts_with(PNG), "the clipboard holds no image");
    ensure!(image.len() as u64 <= MAX_IMAGE, "the image is over 64 MiB; save it and give its path");
    Ok(image)
}

/// Under direnv, variables such as `LD_LIBRARY_PATH` and `BROWSER` lead into the worktree too.
fn tool(plan: &Plan, name: &str) -> Result<Process> {
    let writable = AgentWritable::of([plan]);
    let is_safe = |path: &str| {
        let is_socket = || std::fs::metadata(path).is_ok_and(|found| found.file_type().is_socket());
        !path.starts_with('/') || writable.is_beyond(path.as_ref()) || is_socket()
    };
    let is_kept = |entry: &&str| is_safe(entry) && entry.split([' ', '=', '"', '\'']).all(is_safe);
    let mut tool = writable.command(name)?;
    for (name, value) in std::env::vars_os().filter(|(name, _)| !LEFT_ALONE.iter().any(|it| name == it)) {
        let value = value.to_string_lossy();
        match Vec::from_iter(value.split(':').filter(is_kept)).join(":") {
            kept if kept == value => {}
            kept if kept.is_empty() => _ = tool.env_remove(name),
            kept => _ = tool.env(name, kept),
        }
    }
    Ok(tool)
}

fn take_a_turn() -> Result<()> {
    static TURNS: Mutex<VecDeque<Instant>> = Mutex::new(VecDeque::new());
    let mut turns = locked(&TURNS);
    turns.retain(|time| time.elapsed() < Duration::from_secs(60));
    ensure!(
        turns.len() < MAX_PER_MINUTE,
        "a session gets {MAX_PER_MINUTE} pages and notifications a minute; wait"
    );
    turns.push_back(Instant::now());
    Ok(())
}

/// Waits for all of an `output`, and else only for an early failure.
fn start(mut tool: Process, args: &[&str], output: Option<File>) -> Result<()> {
    let (name, has_output) = (tool.get_program().display().to_string(), output.is_some());
    tool.args(args)
        .stdin(Stdio::null())
        .stderr(Stdio::null())
        .stdout(output.map_or(Stdio::null(), Into::into));
    let (sender, outcome) = mpsc::channel();
    // A thread that traces must have no child.
    std::thread::Builder::new().spawn(move || -> Result<()> {
        let mut child = signal::detach(&mut tool).spawn()?;
        let handle = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
        match is_ready(&handle, PollFlags::IN, Some(if has_output { PASTE_TIMEOUT } else { EARLY_FAILURE })) {
            true => {}
            false if has_output => child.kill()?,
            false => _ = sender.send(true),
        }
        Ok(sender.send(child.wait()?.success())?)
    })?;
    ensure!(outcome.recv() == Ok(true), "{name} failed outside the session");
    Ok(())
}
