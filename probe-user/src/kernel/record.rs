//! Reading what the eBPF programs wrote.

use std::sync::LazyLock;

use agent_shim_probe_ebpf::{Exec, Header, SYSCALLS};
use agent_shim_probe_protocol::{Action, Name, Write};

use super::calls::Syscall;

static BY_NUMBER: LazyLock<Vec<Option<&Syscall>>> = LazyLock::new(|| {
    (0..SYSCALLS.into()).map(|number| Syscall::all().find(|call| call.number == number)).collect()
});

pub struct Record<'a> {
    pub header: Header,
    body: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let (header, body) = bytes.split_at(size_of::<Header>());
        Self { header: bytemuck::pod_read_unaligned(header), body }
    }

    pub fn marked(&self, mark: u32) -> bool {
        self.header.marks & mark != 0
    }

    fn between(&self, start: u16, end: u16) -> &'a [u8] {
        self.body.get(start.into()..end.into()).unwrap_or_default()
    }

    fn part(&self, index: usize) -> &'a [u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.header.ends[before]);
        self.between(start, self.header.ends[index])
    }

    fn text(&self, index: usize) -> &'a [u8] {
        self.part(index).split_last().map_or(&[], |(_nul, text)| text)
    }

    /// For a read that may have been of a file's contents: what tells it from others.
    pub fn read(&self) -> Option<impl std::hash::Hash> {
        let is_of_contents = self.header.flags & (libc::O_PATH | libc::O_DIRECTORY) as u32 == 0;
        (is_of_contents && !self.marked(Header::CUT)).then_some((self.body, self.header.errno))
    }

    /// The syscall that this records, if it is not an exec. `bases` is room for its paths.
    pub fn write<'b>(&self, program: &'b [u8], bases: &'b mut [Vec<u8>; 2]) -> Option<Write<'b>>
    where
        'a: 'b,
    {
        let (action, follows) = (*BY_NUMBER.get(usize::from(self.header.call))?)?.meaning(&self.header);
        let [first, second] = bases;
        read_base(self.part(0), first);
        let second = match action {
            Action::Rename | Action::Exchange | Action::Link => read_base(self.part(2), second),
            _ => &[],
        };
        Some(Write {
            program,
            action,
            first: Name { base: first, rest: self.text(1), follows },
            second: Name { base: second, rest: self.text(3), follows: false },
            modified: self.marked(Header::OPENED).then_some(self.header.modified),
            errno: self.header.errno,
        })
    }

    pub fn exec(&self) -> Option<ExecRecord<'a>> {
        if self.header.call != Header::EXEC {
            return None;
        }
        let process: Exec = bytemuck::pod_read_unaligned(self.part(0));
        let mut start = self.header.ends[3];
        let aliases = process.alias_ends.map(|end| self.between(std::mem::replace(&mut start, end), end));
        Some(ExecRecord {
            program: base(self.part(1)),
            folder: base(self.part(2)),
            called: self.text(3),
            is_script: self.marked(Header::SCRIPT),
            aliases: aliases.into_iter().filter(|alias| !alias.is_empty()).map(base).collect(),
            arguments: &self.body[start.into()..],
            process,
        })
    }
}

pub struct ExecRecord<'a> {
    pub process: Exec,
    pub program: Vec<u8>,
    pub folder: Vec<u8>,
    /// The path that the caller gave.
    pub called: &'a [u8],
    /// Whether that is a script, of which `program` is the interpreter.
    pub is_script: bool,
    /// Other names of a hard-linked program.
    pub aliases: Vec<Vec<u8>>,
    pub arguments: &'a [u8],
}

/// Turns components, leaf first and each ended by a NUL, into an absolute path.
fn read_base<'b>(components: &[u8], path: &'b mut Vec<u8>) -> &'b [u8] {
    path.clear();
    let components = components.split_last().map_or(components, |(_nul, rest)| rest);
    for component in components.rsplit(|&byte| byte == 0) {
        path.push(b'/');
        path.extend_from_slice(component);
    }
    path
}

fn base(components: &[u8]) -> Vec<u8> {
    let mut path = Vec::new();
    read_base(components, &mut path);
    path
}
