//! Small contents, many to a file. A file for each would cost a large tree most of its first launch.
//!
//! A pack is contents and nothing else. An index is [`Slot`]s sorted by hash. Neither is believed:
//! a content counts only once it has matched its hash.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Take, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate};

use super::{entries, replace};
use crate::sweep::disk;
use crate::sweep::node::Hash;
use crate::sys::{self, mapping::Mmap};

const PACK: &str = "pack";
const INDEX: &str = "index";

/// Where a content lies.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub pack: u64,
    pub offset: u64,
    pub size: u64,
}

/// A hash, then the three numbers of its span, little-endian.
type Slot = [u8; 56];

fn slot(hash: &Hash, span: &Span) -> Vec<u8> {
    [hash, [span.pack, span.offset, span.size].map(u64::to_le_bytes).as_flattened()].concat()
}

fn parse(slot: &Slot) -> (Hash, Span) {
    let number = |position: usize| u64::from_le_bytes(slot.as_chunks().0[position]);
    (slot.as_chunks().0[0], Span { pack: number(4), offset: number(5), size: number(6) })
}

fn path(folder: &Path, number: u64, extension: &str) -> PathBuf {
    folder.join(format!("{number:016x}.{extension}"))
}

pub fn pack_path(folder: &Path, pack: u64) -> PathBuf {
    path(folder, pack, PACK)
}

/// Makes the contents of finished packs known, and returns the index's path. `spans` are sorted by hash.
pub fn write_index<'s>(
    folder: &Path,
    mut spans: impl Iterator<Item = (&'s Hash, &'s Span)>,
) -> io::Result<PathBuf> {
    let path = path(folder, crate::random::number()?, INDEX);
    replace(&path, |file| {
        let mut index = BufWriter::new(file);
        spans.try_for_each(|(hash, span)| index.write_all(&slot(hash, span)))?;
        index.flush()
    })?;
    Ok(path)
}

pub fn indexes(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let files = entries(folder)?.into_iter().map(|entry| entry.path());
    Ok(files.filter(|path| path.extension().is_some_and(|extension| extension == INDEX)).collect())
}

#[derive(Default)]
pub struct Packs {
    folder: PathBuf,
    indexes: Vec<Mmap>,
}

impl Packs {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let mapped = |path: PathBuf| sys::mapping::of_finished(&File::open(path)?);
        let indexes = indexes(folder)?.into_iter().map(mapped).collect::<io::Result<_>>()?;
        Ok(Self { folder: folder.to_owned(), indexes })
    }

    /// There is more than one if a copy was damaged, or if two launches kept it at once.
    pub fn spans_of(&self, hash: &Hash) -> impl Iterator<Item = Span> {
        self.indexes.iter().flat_map(move |index| {
            let slots: &[Slot] = index.as_chunks().0;
            let first = slots.partition_point(|slot| slot[..hash.len()] < hash[..]);
            slots[first..].iter().map(parse).map_while(move |(found, span)| (found == *hash).then_some(span))
        })
    }

    /// What lies at `span`, unchecked.
    pub fn at(&self, span: Span) -> io::Result<Take<File>> {
        let mut pack = File::open(pack_path(&self.folder, span.pack))?;
        pack.seek(SeekFrom::Start(span.offset))?;
        Ok(pack.take(span.size))
    }

    /// Frees all that is not wanted, and leaves one index. Nobody else may be using the store.
    pub fn retain(self, wanted: &HashSet<Hash>) -> io::Result<()> {
        let slots = self.indexes.iter().flat_map(|index| index.as_chunks().0).map(parse);
        let (mut live, dead): (Vec<_>, Vec<_>) = slots.partition(|(hash, _)| wanted.contains(hash));
        live.sort_unstable();
        live.dedup();
        let mut needed = HashSet::new();
        if !live.is_empty() {
            needed.insert(write_index(&self.folder, live.iter().map(|(hash, span)| (hash, span)))?);
        }

        let mut packs = BTreeMap::<_, Vec<_>>::new();
        live.into_iter().for_each(|(_, span)| packs.entry(span.pack).or_default().push(span));
        needed.extend(packs.keys().map(|pack| pack_path(&self.folder, *pack)));
        for file in entries(&self.folder)?.iter().map(fs::DirEntry::path) {
            if !needed.contains(&file) {
                fs::remove_file(file)?;
            }
        }
        let thinned: HashSet<_> = dead.iter().map(|(_, span)| span.pack).collect();
        for (pack, spans) in packs.into_iter().filter(|(pack, _)| thinned.contains(pack)) {
            disk::present(keep_only(&pack_path(&self.folder, pack), spans))?;
        }
        Ok(())
    }
}

/// Punches holes round `spans`, which frees the space without moving anything.
fn keep_only(pack: &Path, mut spans: Vec<Span>) -> io::Result<()> {
    let pack = File::options().write(true).open(pack)?;
    let length = pack.metadata()?.len();
    spans.sort_unstable();
    let mut end = 0;
    for span in spans {
        if span.offset > end {
            // A file system without holes frees the pack when its last content goes.
            let _ = fallocate(
                &pack,
                FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                end,
                span.offset - end,
            );
        }
        end = end.max(span.offset.saturating_add(span.size));
    }
    pack.set_len(end.min(length))
}
