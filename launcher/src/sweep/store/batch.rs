//! Fills new packs from several threads. A batch is kept whole or not at all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::sync::Mutex;

use super::packs::{self, Span};
use super::{Shelf, Store, create};
use crate::locks::locked;
use crate::random;
use crate::sweep::node::Hash;

const BUFFER: usize = 256 << 10;

pub struct Batch<'s> {
    store: &'s Store,
    folder: PathBuf,
    spans: Mutex<BTreeMap<Hash, Span>>,
    failure: Mutex<Option<io::Error>>,
}

/// One thread's pack, since writers to one file would take turns.
pub struct Pack {
    number: u64,
    file: BufWriter<File>,
    length: u64,
}

impl<'s> Batch<'s> {
    pub fn new(store: &'s Store) -> Self {
        let folder = Shelf::Packs.path(&store.state);
        Self { store, folder, spans: Mutex::default(), failure: Mutex::default() }
    }

    /// Adds `content` to this thread's pack, unless the store or the batch has it.
    pub fn add(&self, pack: &mut Option<Pack>, hash: &Hash, content: &[u8]) {
        if locked(&self.failure).is_none()
            && !self.store.holds_loose(hash, content.len() as u64)
            && !self.store.holds_packed(hash, content)
            && let Err(error) = self.append(pack, hash, content)
        {
            *locked(&self.failure) = Some(error);
        }
    }

    fn append(&self, pack: &mut Option<Pack>, hash: &Hash, content: &[u8]) -> io::Result<()> {
        let pack = match pack {
            Some(pack) => pack,
            None => {
                let number = random::number()?;
                let file = create(&packs::pack_path(&self.folder, number), File::options().create_new(true))?;
                pack.insert(Pack { number, file: BufWriter::with_capacity(BUFFER, file), length: 0 })
            }
        };
        let span = Span { pack: pack.number, offset: pack.length, size: content.len() as u64 };
        match locked(&self.spans).entry(*hash) {
            Entry::Occupied(_) => return Ok(()),
            Entry::Vacant(vacant) => _ = vacant.insert(span),
        }
        pack.length += span.size;
        pack.file.write_all(content)
    }

    /// Returns how many bytes are new to the store. After a failure, such as a full disk, none stay.
    pub fn finish(self, mut packs: Vec<Pack>) -> io::Result<u64> {
        let mut index = || {
            locked(&self.failure).take().map_or(Ok(()), Err)?;
            packs.iter_mut().try_for_each(|pack| pack.file.flush())?;
            if !packs.is_empty() {
                packs::write_index(&self.folder, locked(&self.spans).iter())?;
            }
            Ok(packs.iter().map(|pack| pack.length).sum())
        };
        index().inspect_err(|_| {
            packs.iter().for_each(|pack| _ = fs::remove_file(packs::pack_path(&self.folder, pack.number)));
        })
    }
}
