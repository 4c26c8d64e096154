//! Asking an installed agent, through its shim, whether it will call the gate.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use agent_shim_agents::Agent;
use agent_shim_fs::dirs::Dirs;
use agent_shim_fs::links;
use agent_shim_fs::removal::remove_tree;
use agent_shim_session::plan::caches::project_dir;
use anyhow::{Context, Result, bail};

const TIMEOUT: Duration = Duration::from_secs(60);

/// No model is called and no MCP server starts.
pub fn gate_is_active(agent: Agent, dirs: &Dirs) -> Result<bool> {
    let shim = &super::with_shims(dirs).bin.join(agent.name());
    let (query, dir) = (agent.hook_query(), tempfile::TempDir::with_prefix(agent_shim_trail::DOCTORS_DIR)?);
    let mut complaints = tempfile::tempfile()?;
    let mut child = Command::new(shim)
        .args(query.args)
        .current_dir(dir.path())
        .env_remove("AGENT_SHIM_SCOPE")
        .env("AGENT_SHIM_DOCTOR", "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(complaints.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {}", shim.display()))?;
    let (mut input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
    let (sender, answers) = mpsc::channel();
    thread::spawn(move || {
        let replies = BufReader::new(output).lines().map_while(Result::ok);
        let mut verdicts = replies.filter_map(|line| (query.lists_gate)(&serde_json::from_str(&line).ok()?));
        verdicts.try_for_each(|verdict| sender.send(verdict))
    });
    // An agent that has already ended shows as no answer.
    let _ = input.write_all(query.input.as_bytes());
    let answer = answers.recv_timeout(TIMEOUT);
    drop(input);
    if answer == Err(mpsc::RecvTimeoutError::Timeout) {
        child.kill()?;
    }
    let status = child.wait()?;
    let _ = remove_tree(&project_dir(dirs, &links::real(dir.path())));
    if let Ok(active) = answer {
        return Ok(active);
    }
    let mut text = Vec::new();
    std::io::Seek::rewind(&mut complaints).and_then(|()| complaints.read_to_end(&mut text))?;
    bail!("it ended ({status}) without listing its hooks: {}", String::from_utf8_lossy(&text).trim())
}
