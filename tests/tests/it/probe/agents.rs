//! The real agents, with the probe watching.

use agent_shim_tests::agents::Agent::{self, Claude, Codex};
use agent_shim_tests::agents::{BEST_AND_WORST, at_desk, at_desks};
use agent_shim_tests::model::DONE;
use agent_shim_tests::{Probe, Run};

use super::alerts;

#[test]
fn codex_restoring_an_out_of_scope_file_exits_2_and_the_program_is_named() {
    at_desk(|desk| {
        let Some(probe) = Probe::shared() else { return };
        desk.write("AGENT_SCOPE.yaml", "write: [src/]\n");
        desk.script("~/tamper", "#!/bin/sh\nsed -i s/A/Another/ README.md\ngit checkout -q README.md\n");
        let task = || desk.task(Codex, [Codex.shell("~/tamper")]);
        desk.policy("probe: {socket: /nonexistent}");
        task().finish().succeeds();

        probe.policy(desk, true, "");
        let (outcome, report) = desk.report(&mut probe.watch(task()));
        outcome.exits(2).prints(DONE).says("README.md").says("changed and put back").says("/usr/bin/sed");
        assert_eq!(report["violations"][0]["program"], "/usr/bin/sed");
        assert_eq!(desk.read("README.md"), "A project.\n");
    });
}

#[test]
fn shimmed_agents_raise_nothing_and_each_started_by_its_full_path_raises_one_alert() {
    at_desks(BEST_AND_WORST, |desk| {
        let Some(probe) = Probe::shared() else { return };
        probe.policy(desk, true, "");
        desk.write("AGENT_SCOPE.yaml", "write: [src/]\n");
        // Claude's `grep` and `find` run its own program again, as Codex's `apply_patch` does.
        let steps = |agent: Agent, name: &str| {
            let file = desk.path(format!("src/{}-{name}", agent.name()));
            [agent.create(file), agent.shell("grep -r project . | head -1; find src; node -e 1")]
        };
        for agent in Agent::BOTH {
            probe.watch(desk.task(agent, steps(agent, "shimmed"))).finish().succeeds().prints(DONE);
            assert_eq!(desk.last_session()["verdict"], "clean", "{:?}", desk.log());
        }
        assert_eq!(alerts(probe, desk).len(), 0);

        for (count, agent) in [(1, Claude), (2, Codex)] {
            let running = probe.start_watched(desk.unshimmed_task(agent, steps(agent, "bare")));
            let pid = running.pid();
            running.finish().succeeds().prints(DONE);
            let alerts = alerts(probe, desk);
            assert_eq!(alerts.len(), count, "{alerts:?}");
            assert_eq!(
                (&alerts[count - 1]["agent"], &alerts[count - 1]["pid"]),
                (&agent.name().into(), &pid.into())
            );
        }
    });
}

#[test]
fn an_agent_that_the_policy_describes_raises_alerts_from_install_to_uninstall() {
    let Some((probe, m)) = super::watched(agent_shim_tests::Host::USER) else { return };
    let programs =
        [m.script("~/tools/acme.sh", "#!/bin/sh\n"), m.copy_program("/bin/true".as_ref(), "~/tools/bolt")];
    probe.policy(&m, true, "agents: {acme: {real: ~/tools/acme.sh}, bolt: {real: ~/tools/bolt}}");
    let start_all =
        || programs.iter().for_each(|it| _ = probe.start_watched(m.command(it)).finish().succeeds());
    m.shim(["install", "acme", "bolt"]).finish().succeeds();
    probe.watch(m.command(m.path("~/.local/bin/acme"))).finish().succeeds();
    start_all();
    let names = || alerts(probe, &m).iter().map(|alert| alert["agent"].clone()).collect::<Vec<_>>();
    assert_eq!(names(), ["acme", "bolt"]);
    m.shim(["uninstall"]).finish().succeeds();
    start_all();
    assert_eq!(names().len(), 2);
}
