//! The trail's formats. A new trail takes every step, and an older one those that it lacks.

use anyhow::{Result, ensure};

use crate::Trail;

/// A step is given the format that the trail was found in, which is 0 for a new one.
type Step = fn(&Trail, usize) -> Result<()>;

/// Step N leads to format N. Add to the end, and never change a step that was released.
const STEPS: &[Step] = &[
    |trail, _| {
        trail.db.execute_batch(include_str!("1-tables.sql"))?;
        trail.load_copy_of_blocks()
    },
    |trail, found| {
        trail.db.execute_batch(include_str!("2-chain.sql"))?;
        trail.begin_chain(found > 0)
    },
    |trail, _| Ok(trail.db.execute_batch(include_str!("3-findings.sql"))?),
];

impl Trail {
    pub(crate) fn format(&self) -> Result<usize> {
        let format = self.db.query_row("PRAGMA user_version", [], |row| row.get::<_, u32>(0))? as usize;
        ensure!(format <= STEPS.len(), "its format {format} is from a newer agent-shim; upgrade this one");
        Ok(format)
    }

    pub(crate) fn migrate(&self, found: usize) -> Result<()> {
        if found == STEPS.len() {
            return Ok(());
        }
        self.transact(|| {
            // Another process may have been quicker.
            let found = self.format()?;
            STEPS[found..].iter().try_for_each(|step| step(self, found))?;
            Ok(self.db.pragma_update(None, "user_version", STEPS.len() as u32)?)
        })
    }
}
