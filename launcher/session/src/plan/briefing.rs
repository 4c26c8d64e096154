//! What the model is told at the start.

use super::Plan;
use super::own_rules::confinement;
use super::tmp::Tmp;

const NETWORK: &str = " Only listed hosts can be reached, and only through the proxy in $HTTPS_PROXY, which answers \
     403 for others. There is no DNS or UDP. TCP servers that you start on localhost work.";
const TOKENS: &str = " These tokens read as placeholders, which work as they are in an authorization header, \
     through the proxy in $HTTPS_PROXY: ";

impl Plan {
    pub fn briefing(&self) -> String {
        let worktree = self.repo.worktree.display();
        let only = confinement(&self.policy.adopted)
            .map_or_else(String::new, |(dirs, _)| format!(" Of it, only {dirs:?} is writable."));
        let writes = match (&self.judge.read_only, self.scope()) {
            (Some(_), _) => format!("{worktree} is read-only in this session."),
            (None, None) => format!("You may write in {worktree}."),
            (None, Some(scope)) => format!(
                "This task may change only [{}], as {} lists them, and what git ignores in {worktree}. \
                 Any other change fails the run.",
                scope.summary(100),
                scope.file
            ),
        };
        let tmp = match self.files.tmp {
            Tmp::Shared => " /tmp is shared with the operator.",
            Tmp::Private => " The operator does not see what you write in /tmp.",
            Tmp::AsGranted => "",
        };
        let network = if self.has_network_wall() { NETWORK } else { "" };
        let tokens: Vec<_> =
            self.policy.placeholders().map(|it| format!("{} at {}", it.name, it.hosts[0])).collect();
        let tokens =
            if tokens.is_empty() { String::new() } else { format!("{TOKENS}{}.", tokens.join(", ")) };
        format!(
            "You run inside agent-shim's walls. {writes}{only} $TMPDIR is discarded at the end.{tmp}\n\
             Secrets such as .env files, ~/.ssh and credential variables are hidden: they read as empty or as \
             placeholders, or fail with a permission error. They are intact outside, so \
             do not recreate them or change code to do without.\n\
             Leave agent settings and the policy files as they are. Git hooks that you install, and git settings that \
             name a program, hold in this session and wait for the operator's `agent-shim ack`. Some commands and hosts \
             are denied.{network}{tokens}\n\
             If the task needs something that is refused, do not work around it. Ask the operator to run \
             `agent-shim allow read|write|host|command|env NAME` outside this session. \
             Pushing over ssh and signing need `agent-shim allow git-ssh`, gh needs `agent-shim allow gh`, \
             a private registry `agent-shim allow registry`, and any other token `agent-shim allow token NAME --host HOST`."
        )
    }
}
