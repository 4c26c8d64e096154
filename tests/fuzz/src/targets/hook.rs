//! A hook's input as each agent reads it, and shell lines.

use std::path::Path;

use agent_shim_agents::{Action, Agent};
use agent_shim_session::gate::{Intent, line_of, shell};
use serde_json::json;

use crate::Target;

const CALL: u8 = 0;
const LINE: u8 = 1;
const MAX_BRACKETS: usize = 5;
const LINES: [&str; 8] = [
    "X=1 env -u Y timeout 5 git push 'a b' \"$c\" ~/d | xargs -n 1 sh -c 'cat /e' && ! ls 2>&1 &",
    "for a in $(ls) `id`; do if [[ -f $a ]]; then cat < /a; elif b; then c; else d; fi; done",
    "f() { case $1 in a|b) eval \"c \\\"d\\\"\";; esac; }; while a; do (cd b; . ./c); done",
    "cat <<-EOF <(a) >(b) <<< c\n\t$d\n\tEOF\necho $'\\n' $\"e\" # f",
    "echo ${a:-b} ${#c[1]} ${d/e/f} ${g:1:2}",
    "echo $((1 + 2)) $[3] ~+1 {h,i} @(j|k)",
    "a=(b [1]=c); for ((i = 0; i < 2; i++)); do time command -p d 3<&-; done",
    "coproc a; until ((b)); do sudo -u c d; done",
];

pub fn prepare(home: &Path) -> Target {
    let patch = "apply_patch <<EOF\n*** Update File: a\n*** Move to: ../b\nEOF";
    let calls = [
        ("Bash", "command", patch),
        ("apply_patch", "command", patch),
        ("Monitor", "command", "ls"),
        ("Read", "file_path", "~/a/../b"),
        ("Edit", "file_path", "/a"),
        ("Grep", "path", "."),
        ("NotebookEdit", "notebook_path", "a"),
        ("view_image", "path", "a"),
    ];
    let calls = calls.map(|(tool, field, value)| {
        (CALL, json!({"cwd": "/work", "tool_name": tool, "tool_input": {field: value}}).to_string())
    });
    let home = home.to_owned();
    Target::new(calls.into_iter().chain(LINES.map(|line| (LINE, line.into()))), move |kind, input| match kind
    {
        CALL => call(input),
        _ => line(str::from_utf8(input).ok()?, &home),
    })
}

fn call(input: &[u8]) -> Option<()> {
    let input = serde_json::from_slice(input).ok()?;
    let actions: Vec<_> = Agent::all().flat_map(|agent| agent.actions(&input)).flatten().collect();
    for action in &actions {
        match action {
            Action::Shell { line: text, cwd } => _ = line(text, cwd),
            Action::Escalation | Action::Question(_) => {}
            Action::Read(path) | Action::Write(path) => assert!(path.is_absolute(), "{path:?}"),
        }
    }
    actions.first().map(drop)
}

fn line(text: &str, cwd: &Path) -> Option<()> {
    // The parser's time is exponential in the nesting, which the hook's deadline makes a refusal.
    (text.matches(['(', '{', '[']).count() <= MAX_BRACKETS).then_some(())?;
    let intents = shell::intents(text, cwd);
    for intent in &intents {
        match intent {
            Intent::Run(pipeline) => _ = line_of(pipeline),
            Intent::Escalation | Intent::AskToRead(_) => {}
            Intent::ChangeGit(_, path) | Intent::Read(path) | Intent::Write(path) => {
                assert!(path.is_absolute(), "{path:?}")
            }
        }
    }
    intents.first().map(drop)
}
