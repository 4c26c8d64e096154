//! Timing several contenders fairly.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// One timed run. It may do untimed work before and after what it reports.
pub struct Contender<'a>(pub Box<dyn FnMut() -> Result<Duration> + 'a>);

impl Contender<'_> {
    /// Times `command` from its start to its exit, which must be a success.
    pub fn of(mut command: Command) -> Self {
        command.stderr(Stdio::piped());
        Self(Box::new(move || {
            let started = Instant::now();
            let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
            let elapsed = started.elapsed();
            let stderr = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.success(), "{command:?} ended with {}:\n{stderr}", output.status);
            Ok(elapsed)
        }))
    }
}

/// Each contender's median time in milliseconds; `None` stands for a peer that is not installed.
///
/// They take turns, so that a noisy moment hits all alike. An extra first round warms the caches.
pub fn median_times<const N: usize>(
    rounds: usize,
    mut contenders: [Option<Contender>; N],
) -> Result<[Option<f64>; N]> {
    let mut times = [const { Vec::new() }; N];
    for round in 0..=rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let Some(Contender(run)) = contender else { continue };
            let time = run()?;
            if round > 0 {
                times.push(time.as_secs_f64() * 1e3);
            }
        }
    }
    Ok(times.map(|times| (!times.is_empty()).then(|| median(times))))
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// For long work, whose noise is large and only ever adds.
pub fn least(figures: Vec<f64>) -> f64 {
    figures.into_iter().fold(f64::INFINITY, f64::min)
}
