//! Printing figures side by side, with each target shown as met or missed.

/// A bound on our figure divided by a peer's.
#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    /// The peer is shown for comparison only.
    None,
}

/// One of our figures, where less is better, and the lines that compare it.
pub struct Table {
    ours: Option<f64>,
    unit: &'static str,
}

impl Table {
    pub fn new(title: &str, ours: Option<f64>, unit: &'static str) -> Self {
        println!("\n{title}");
        let table = Self { ours, unit };
        table.line("agent-shim", ours, "");
        table
    }

    /// Compares with a peer; `theirs` is `None` if it is not installed.
    pub fn beside(&self, peer: &str, theirs: Option<f64>, target: Target) -> &Self {
        let comparison = match (self.ours.zip(theirs).map(|(ours, theirs)| ours / theirs), target) {
            (None, _) => "not on PATH".to_owned(),
            (Some(ratio), Target::None) => format!("ratio {ratio:5.2}"),
            (Some(ratio), Target::AtMost(bound)) => {
                format!("ratio {ratio:5.2}   target {bound:.2}: {}", verdict(ratio <= bound))
            }
        };
        self.line(peer, theirs, &comparison);
        self
    }

    /// Compares with a fixed bound in the same unit.
    pub fn at_most(&self, bound: f64) -> &Self {
        self.line("target", Some(bound), verdict(self.ours.is_some_and(|ours| ours <= bound)));
        self
    }

    fn line(&self, name: &str, figure: Option<f64>, remark: &str) {
        let figure = figure.map_or_else(|| "-".to_owned(), |figure| format!("{figure:.2} {}", self.unit));
        println!("{}", format!("  {name:<28}{figure:>14}   {remark}").trim_end());
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
