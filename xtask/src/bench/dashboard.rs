//! Opening a long session in the dashboard, and a client for the benchmarks that ask it.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::process::Ended;
use super::steps::{Agent, FILES, STEPS};
use super::{Bench, Contender, Scratch, Table, median_times};

pub const STATE: &str = ".local/state/agent-shim";
const TARGET: f64 = 200.0;

/// Each step changes ten files that no other step does.
pub fn on_a_long_session(bench: &Bench) -> Result<()> {
    let scratch = Scratch::new(bench)?;
    scratch.commit_files(STEPS * FILES, 256)?;
    let mut agent = Agent::start(&scratch)?;
    (0..STEPS).try_for_each(|_| agent.step().map(drop))?;
    let dashboard = Dashboard::start(&scratch)?;
    dashboard.time_session("running")?;
    agent.finish(&scratch)?;
    dashboard.time_session("ended")
}

pub struct Dashboard {
    process: Ended,
    origin: String,
    bearer: String,
}

impl Dashboard {
    pub fn start(scratch: &Scratch) -> Result<Self> {
        let process = scratch.shim(&["dashboard"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut dashboard = Self { process: Ended(process), origin: String::new(), bearer: String::new() };
        let mut link = String::new();
        BufReader::new(dashboard.process.0.stdout.take().context("no stdout")?).read_line(&mut link)?;
        ensure!(!link.is_empty(), "the dashboard did not start");
        dashboard.origin = link.split('/').take(3).collect::<Vec<_>>().join("/");
        let header = std::fs::read_to_string(scratch.home.join(STATE).join("dashboard.header"))?;
        dashboard.bearer = header.trim().trim_start_matches("Authorization: ").into();
        Ok(dashboard)
    }

    fn time_session(&self, state: &str) -> Result<()> {
        let of_session = |path: &str| format!("sessions/last{path}");
        let lists = ["/steps?look=true&limit=51", "/changes?limit=51"].map(of_session);
        for (path, total) in lists.iter().zip([STEPS, STEPS * FILES]) {
            let answer: serde_json::Value = serde_json::from_slice(&self.ask(&client(), path)?)?;
            ensure!(answer["total"] == total, "{path} has a total of {}", answer["total"]);
        }
        // The page waits for each of these before it asks the next.
        let rounds =
            [vec!["overview".into()], vec!["attention".into()], vec![of_session("")], lists.to_vec()];
        let mut rounds = rounds.map(|paths| self.asking(paths));
        let whole = Contender(Box::new(move || rounds.iter_mut().map(|Contender(round)| round()).sum()));
        let alone = |path: &str| Some(self.asking(vec![path.into()]));
        // The very last edit comes round to the first file.
        let patch = of_session("/patch?step=5000&path=src/0/0.txt");
        let [whole, steps, patch] = median_times(9, [Some(whole), alone(&lists[0]), alone(&patch)])?;
        let title =
            format!("The dashboard: opening a session of 5,000 steps and 50,000 changed files ({state})");
        Table::new(&title, whole, "ms").at_most(TARGET);
        Table::new("Its first page of steps alone", steps, "ms");
        Table::new("One file of one step", patch, "ms");
        Ok(())
    }

    fn ask(&self, client: &ureq::Agent, path: &str) -> Result<Vec<u8>, ureq::Error> {
        let request = client.get(format!("{}/api/{path}", self.origin)).header("authorization", &self.bearer);
        request.call()?.body_mut().read_to_vec()
    }

    /// Makes the requests of one screen at once, as the page does.
    pub fn asking(&self, paths: Vec<String>) -> Contender<'_> {
        let client = client();
        Contender(Box::new(move || {
            let started = Instant::now();
            std::thread::scope(|scope| {
                let requests: Vec<_> =
                    paths.iter().map(|path| scope.spawn(|| self.ask(&client, path))).collect();
                requests
                    .into_iter()
                    .try_for_each(|request| request.join().expect("a request panicked").map(drop))
            })?;
            Ok(started.elapsed())
        }))
    }
}

fn client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().new_agent()
}
