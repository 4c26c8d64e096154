//! The command line of an agent whose profile describes it.

use anyhow::{Result, bail};

use crate::adapter::{Call, Purpose, Request};
use crate::flags::{CommandLine, Grammar};
use crate::table::Table;

pub struct Cli<'a> {
    call: &'a Call,
    table: &'static Table,
    line: CommandLine<'a>,
}

fn names(list: &[String]) -> Vec<&str> {
    list.iter().map(String::as_str).collect()
}

impl<'a> Cli<'a> {
    pub fn read(call: &'a Call, table: &'static Table) -> Self {
        let grammar = Grammar { one_value: &names(&table.value_flags), many_values: &[] };
        Self { call, table, line: CommandLine::read(&call.args, &grammar) }
    }

    /// `entry` is a flag, or the words of a subcommand.
    fn has(&self, entry: &str) -> bool {
        if entry.starts_with('-') {
            return self.line.has(&[entry]);
        }
        (!self.table.subcommand_is_first || self.line.words.first() == Some(&0))
            && entry.split(' ').enumerate().all(|(index, word)| self.line.word(index) == word)
    }

    pub fn has_any(&self, entries: &[String]) -> bool {
        entries.iter().any(|entry| self.has(entry))
    }

    pub fn has_subcommand(&self) -> bool {
        [&self.table.upkeep, &self.table.updates, &self.table.subcommands].iter().any(|it| self.has_any(it))
    }

    pub fn request(&self, name: &str) -> Result<Request> {
        let Self { call, table, line } = self;
        if let Some((entry, why)) = table.refused.iter().find(|(entry, _)| self.has(entry)) {
            bail!("`{name} {entry}` {why}");
        }
        let is_upkeep = self.has_any(&table.upkeep) || self.has_any(&table.updates);
        let word = line.words.first().filter(|_| table.takes_dir && !self.has_subcommand());
        let dir = line.last(&names(&table.dir_flags)).or(word.map(|at| &*call.args[*at]));
        Ok(Request {
            purpose: if is_upkeep { Purpose::Upkeep } else { Purpose::Work },
            dir: dir.filter(|dir| call.cwd.join(dir).is_dir()).map(Into::into),
            writes: line.paths(&names(&table.write_flags), &call.cwd),
        })
    }
}
