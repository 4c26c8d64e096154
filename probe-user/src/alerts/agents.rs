//! Knowing an agent by the path of its program. The paths come from the agents' profiles.

use std::path::Path;
use std::sync::LazyLock;

/// What the probe needs of a profile.
#[derive(serde::Deserialize)]
pub struct Agent {
    pub name: String,
    programs: Vec<String>,
    #[serde(default)]
    helpers: Vec<String>,
}

static AGENTS: LazyLock<Vec<Agent>> = LazyLock::new(|| {
    let read = |text| toml::from_str(text).expect("a built-in profile is valid");
    include!("../../../launcher/agents/profiles/all.rs").map(read).into()
});

/// Programs that run a script named by an argument.
struct Interpreters {
    names: &'static [&'static str],
    /// Options that give code in place of a script.
    code: &'static [&'static str],
    /// Options that take the next word.
    valued: &'static [&'static str],
    subcommand: Option<&'static str>,
}

const INTERPRETERS: &[Interpreters] = &[
    Interpreters {
        names: &["sh", "dash", "bash", "zsh", "busybox"],
        code: &["-c", "-lc", "-ic", "-ec", "-xc"],
        valued: &["-o", "-O"],
        subcommand: None,
    },
    Interpreters {
        names: &["node*", "bun", "deno"],
        code: &["-e", "-p", "--eval", "--print"],
        valued: &["-r", "--require", "--import", "--loader"],
        subcommand: Some("run"),
    },
    Interpreters { names: &["python*"], code: &["-c", "-m"], valued: &["-W", "-X"], subcommand: None },
];

impl Agent {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        AGENTS.iter()
    }

    pub fn at(path: &Path) -> Option<&'static Self> {
        AGENTS.iter().find(|agent| agent.programs.iter().any(|pattern| ends_with(path, pattern)))
    }

    pub fn is_helper(&self, argv0: &Path) -> bool {
        self.helpers.iter().any(|helper| ends_with(argv0, helper))
    }
}

/// Whether a shell script that has an agent's name only starts another program of that name, such as the shim.
pub fn is_wrapper(shell: &Path, script: &Path, text: &[u8]) -> bool {
    let Some(name) = Agent::all().map(|agent| &*agent.name).find(|name| script.ends_with(name)) else {
        return false;
    };
    let mentions = |word: &str| text.windows(word.len()).any(|it| it == word.as_bytes());
    let is_shell = |program: &Path| INTERPRETERS[0].names.iter().any(|it| ends_with(program, it));
    let first_line = String::from_utf8_lossy(text.split(|byte| *byte == b'\n').next().unwrap_or_default());
    let is_found_by_env =
        shell.ends_with("env") && first_line.split_whitespace().any(|it| is_shell(it.as_ref()));
    (is_shell(shell) || is_found_by_env) && [name, "agent-shim", "$0", "${0"].into_iter().any(mentions)
}

/// The script that `program` was told to run, if it is an interpreter.
pub fn script_argument<'a>(program: &Path, arguments: impl Iterator<Item = &'a [u8]>) -> Option<&'a [u8]> {
    let kind = INTERPRETERS.iter().find(|kind| kind.names.iter().any(|name| ends_with(program, name)))?;
    let mut words = arguments.skip(1);
    loop {
        let word = words.next()?;
        let is = |option: &&str| option.as_bytes() == word;
        if kind.code.iter().any(is) {
            return None;
        } else if kind.valued.iter().any(is) {
            words.next();
        } else if !word.starts_with(b"-") && !kind.subcommand.iter().any(is) {
            return Some(word);
        }
    }
}

fn ends_with(path: &Path, pattern: &str) -> bool {
    let mut components = path.iter().rev().map(|component| component.as_encoded_bytes());
    pattern.rsplit('/').all(|wanted| {
        components.next().is_some_and(|found| match wanted.strip_suffix('*') {
            Some(start) => found.starts_with(start.as_bytes()),
            None => found == wanted.as_bytes(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn agent_at(path: &str) -> Option<&'static str> {
        Agent::at(Path::new(path)).map(|agent| &*agent.name)
    }

    #[test]
    fn every_known_layout_is_recognised() {
        for path in [
            "/usr/lib/node_modules/@anthropic-ai/claude-code/bin/claude.exe",
            "/n/@anthropic-ai/claude-code-linux-x64/claude",
            "/n/@anthropic-ai/claude-agent-sdk-linux-x64/claude",
            "/n/@anthropic-ai/claude-code/cli.js",
            "/home/a/.local/share/claude/versions/2.1.328",
            "/home/a/.vscode/extensions/anthropic.claude-code-2.1.3/resources/native-binary/claude",
            "/home/a/.local/bin/claude-real",
        ] {
            assert_eq!(agent_at(path), Some("claude"), "{path}");
        }
        for path in [
            "/n/@openai/codex/bin/codex.js",
            "/n/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex",
            "/home/a/.codex/packages/standalone/releases/0.169.0/bin/codex",
            "/home/a/.vscode/extensions/openai.chatgpt-1.0/bin/linux-x86_64/codex",
            "/opt/codex-x86_64-unknown-linux-musl",
        ] {
            assert_eq!(agent_at(path), Some("codex"), "{path}");
        }
        assert_eq!(agent_at("/home/a/.opencode/bin/opencode"), Some("opencode"));
        assert_eq!(agent_at("/n/@earendil-works/pi-coding-agent/dist/bundle/cli.js"), Some("pi"));
    }

    #[test]
    fn neighbours_of_agents_are_not_agents() {
        for path in [
            "/usr/bin/node",
            "/a/.local/bin/agent-shim",
            "/home/claude/bin/tool",
            "/n/codex/path/rg",
            "/x/cli.js",
            "/usr/bin/pi",
            "/x/claude-notes",
            "",
        ] {
            assert_eq!(agent_at(path), None, "{path}");
        }
    }

    #[test]
    fn only_the_script_of_an_interpreter_counts_among_arguments() {
        let script = |program: &str, line: &'static str| {
            script_argument(Path::new(program), line.split(' ').map(str::as_bytes))
        };
        assert_eq!(script("/bin/node", "node --no-warnings codex.js exec"), Some(&b"codex.js"[..]));
        for line in ["bash -e -o pipefail x", "node -r other --import another x", "bun run x"] {
            assert_eq!(script(line.split(' ').next().unwrap(), line), Some(&b"x"[..]), "{line}");
        }
        assert_eq!(script("/bin/dash", "sh -c claude"), None);
        assert_eq!(script("/bin/cat", "cat claude"), None);
    }
}
