//! Searching and counting sessions. Conditions on a row are answered from the index `sessions_by_start`.

use anyhow::Result;
use rusqlite::ToSql;
use serde::{Deserialize, Serialize};

use crate::{Session, Trail, Verdict, findings};

#[derive(Debug, Default, Deserialize)]
pub struct Filter {
    /// Words that must each begin the id, or be found in the agent, worktree, task, scope, a violation or a refusal.
    pub q: Option<String>,
    pub agent: Option<String>,
    pub worktree: Option<String>,
    /// `Violations` also finds the sessions that had some in an incomplete sweep.
    pub verdict: Option<Verdict>,
    /// Bounds on the start, in milliseconds since 1970. `until` is left out.
    pub since: Option<i64>,
    pub until: Option<i64>,
}

#[derive(Debug, Serialize)]
pub struct Tally {
    pub since: i64,
    pub sessions: i64,
    pub violations: i64,
}

/// SQL with a `?` for each of its values.
#[derive(Default)]
struct Condition {
    sql: String,
    values: Vec<Box<dyn ToSql>>,
}

impl Condition {
    fn and(&mut self, sql: &str, value: Option<impl ToSql + 'static>) {
        if let Some(value) = value {
            self.values.push(Box::new(value));
            self.sql += &format!(" AND {}", sql.replace('?', &format!("?{}", self.values.len())));
        }
    }

    fn of(filter: &Filter, since: Option<i64>, until: Option<i64>) -> Self {
        let mut condition = Self { sql: "true".into(), ..Self::default() };
        // SQLite seeks by one bound on each side only.
        condition.and("started >= ?", since.max(filter.since));
        condition.and("started < ?", until.into_iter().chain(filter.until).min());
        condition.and("agent = ?", filter.agent.clone());
        condition.and("worktree = ?", filter.worktree.clone());
        let verdict = "(verdict = ? OR ? = 'violations' AND violations > 0)";
        condition.and(verdict, filter.verdict.map(<&str>::from));
        for word in filter.q.iter().flat_map(|words| words.split_whitespace()) {
            let literal = word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
            let mut places = vec!["worktree LIKE ?", "task LIKE ?", "scope LIKE ?", "agent LIKE ?"];
            if word.chars().all(|it| it.is_ascii_hexdigit()) {
                places.push("id LIKE substr(?, 2)");
            }
            let in_row = places.join(r" ESCAPE '\' OR ");
            let any = format!(r"({in_row} ESCAPE '\' OR id IN ({}))", findings::sessions_by_subject());
            condition.and(&any, Some(format!("%{literal}%")));
        }
        condition
    }

    fn params(&self) -> impl rusqlite::Params {
        rusqlite::params_from_iter(&self.values)
    }
}

impl Trail {
    /// The newest sessions that match, newest first. `before` is the id of the last one on the page before.
    pub fn search(&self, filter: &Filter, before: Option<String>, limit: u32) -> Result<Vec<Session>> {
        const ORDER: &str = "ORDER BY started DESC, id DESC";
        let mut condition = Condition::of(filter, None, None);
        condition.and("(started, id) < (SELECT started, id FROM sessions WHERE id = ?)", before);
        let found = format!("SELECT seq FROM sessions WHERE {} {ORDER} LIMIT {limit}", condition.sql);
        self.select(&format!("seq IN ({found}) {ORDER}"), condition.params())
    }

    /// Counts the matching sessions, and their violations, between each time and the next.
    pub fn tally(&self, filter: &Filter, edges: &[i64]) -> Result<Vec<Tally>> {
        let empty = |&[since, _]: &[i64; 2]| Tally { since, sessions: 0, violations: 0 };
        let mut tallies: Vec<_> = edges.array_windows().map(empty).collect();
        let Some((&since, &until)) = edges.first().zip(edges.last()) else { return Ok(tallies) };
        let condition = Condition::of(filter, Some(since), Some(until));
        let sql = format!("SELECT started, violations FROM sessions WHERE {}", condition.sql);
        self.rows(&sql, condition.params(), |row| {
            let started: i64 = row.get(0)?;
            let tally = &mut tallies[edges.partition_point(|&edge| edge <= started) - 1];
            tally.sessions += 1;
            row.get(1).map(|violations: i64| tally.violations += violations)
        })?;
        Ok(tallies)
    }
}
