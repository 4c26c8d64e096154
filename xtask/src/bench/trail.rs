//! The page, the listings and a launch, with 100,000 sessions and a million events on record.

use std::time::SystemTime;

use anyhow::Result;

use super::dashboard::{Dashboard, STATE};
use super::launch::on_an_idle_machine;
use super::{Bench, Contender, Scratch, Table, Target, median_times};
use crate::workspace;

const ROUNDS: usize = 30;
const TARGET: f64 = 50.0;
const DAY: i64 = 24 * 60 * 60 * 1000;

/// Copies of one real session, 25 s apart so that all lie in the chart's 30 days. One in ten has a violation.
const FILL: &str = r#"
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000)
    INSERT INTO sessions (id, agent, user, pid, worktree, task, scope, run, holds, started, ended, exit, verdict, violations)
    SELECT printf('%012x', n * 2654435761), iif(n % 3, 'claude', 'codex'), user, pid,
           '/home/operator/work/project-' || (n % 40), 'Fix the fault in ticket ' || n, '["src/","tests/"]', run, holds,
           started - (100001 - n) * 25000, started - (100000 - n) * 25000, 0, iif(n % 10, 'clean', 'violations'), n % 10 = 0
    FROM numbers, (SELECT * FROM sessions LIMIT 1);

    INSERT INTO events (time, session, event, detail)
    SELECT started + key, sessions.id, iif(violations AND key = 9, 'violation', 'write-denied'),
           '{"path":"src/some/folder/file.rs","rule":"outside the scope: write: [src/, tests/] (AGENT_SCOPE.yaml)"}'
    FROM sessions CROSS JOIN json_each('[0,0,0,0,0,0,0,0,0,0]') WHERE seq > 1 ORDER BY seq;

    PRAGMA wal_checkpoint(TRUNCATE);
"#;

pub fn run(bench: &Bench) -> Result<()> {
    let [full, empty] = [Scratch::new(bench)?, Scratch::new(bench)?];
    let launch = |scratch: &Scratch| scratch.shim(&["run", "--", "/bin/true"]);
    for scratch in [&full, &empty] {
        scratch.commit_files(200, 4096)?;
        workspace::run(&mut launch(scratch))?;
    }
    let trail = rusqlite::Connection::open(full.home.join(STATE).join("trail.db"))?;
    trail.execute_batch(FILL)?;
    let id: String = trail.query_row("SELECT id FROM sessions WHERE seq = 50001", [], |row| row.get(0))?;
    drop(trail);

    let launches = [&full, &empty].map(|scratch| Some(on_an_idle_machine(launch(scratch))));
    let [ours, theirs] = median_times(100, launches)?;
    // Two series of the same launch differ by a few percent.
    Table::new("A supervised launch with 100,000 sessions and a million events on record", ours, "ms")
        .beside("an empty trail", theirs, Target::AtMost(1.05));

    let dashboard = Dashboard::start(&full)?;
    let now = i64::try_from(SystemTime::UNIX_EPOCH.elapsed()?.as_millis())?;
    let edges: Vec<_> = (-30..=0).map(|day| (now + day * DAY).to_string()).collect();
    let history = |filter: &str| {
        let (list, chart) =
            (format!("sessions?limit=51&{filter}"), format!("activity?edges={}&{filter}", edges.join(",")));
        dashboard.asking(vec![list, chart, "events/outside?kinds=unshimmed-agent&limit=11".into()])
    };
    for (title, contender) in [
        ("`sessions`", Contender::of(full.shim(&["sessions"]))),
        ("`log SESSION`", Contender::of(full.shim(&["log", &id]))),
        ("Active Sessions", dashboard.asking(vec!["overview".into(), "attention".into()])),
        (
            "A session's page",
            dashboard.asking(vec![format!("sessions/{id}"), format!("events?session={id}")]),
        ),
        ("History and its chart", history("")),
        ("History filtered by outcome", history("verdict=violations")),
        ("History searched for a word that no session has", history("q=nowhere")),
    ] {
        let [time] = median_times(ROUNDS, [Some(contender)])?;
        Table::new(&format!("{title}, on that trail"), time, "ms").at_most(TARGET);
    }
    Ok(())
}
