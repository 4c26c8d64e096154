//! A session's events on their way to its watcher.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use agent_shim_probe_protocol::Reply;
use bytes::Bytes;
use tokio::sync::Notify;

const CHUNK: usize = 64 << 10;
/// What one slow watcher may leave waiting, and all together. Past that, events are counted as lost.
const MAX_EACH: usize = 16 << 20;
const MAX_TOTAL: usize = 32 << 20;
/// What a watcher may leave waiting however slow the others are.
const RESERVED: usize = 256 << 10;

static TOTAL: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Outbox {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    chunks: VecDeque<Vec<u8>>,
    size: usize,
    dropped: u64,
}

impl Outbox {
    pub fn push(&self, reply: &Reply) {
        let mut queue = self.queue.lock().unwrap();
        if queue.size > MAX_EACH || (queue.size > RESERVED && TOTAL.load(Relaxed) > MAX_TOTAL) {
            queue.dropped += 1;
            return;
        }
        if queue.chunks.back().is_none_or(|chunk| chunk.len() > CHUNK - 1024) {
            queue.chunks.push_back(Vec::new());
        }
        let chunk = queue.chunks.back_mut().unwrap();
        let before = chunk.len();
        reply.append_to(chunk);
        let added = chunk.len() - before;
        queue.size += added;
        TOTAL.fetch_add(added, Relaxed);
    }

    /// Whether there is room for an event whose loss is no gap.
    pub fn has_room(&self) -> bool {
        self.queue.lock().unwrap().size < RESERVED / 2
    }

    /// Tells the reader of what was pushed. Once for a batch, as it costs a syscall.
    pub fn announce(&self) {
        if self.queue.lock().unwrap().size > 0 {
            self.filled.notify_one();
        }
    }

    pub async fn announced(&self) {
        self.filled.notified().await;
    }

    pub fn chunks(&self) -> usize {
        self.queue.lock().unwrap().chunks.len()
    }

    pub fn pop(&self) -> Option<Bytes> {
        let mut queue = self.queue.lock().unwrap();
        let chunk = queue.chunks.pop_front()?;
        queue.size -= chunk.len();
        TOTAL.fetch_sub(chunk.len(), Relaxed);
        Some(chunk.into())
    }

    pub fn dropped(&self) -> u64 {
        self.queue.lock().unwrap().dropped
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        TOTAL.fetch_sub(self.size, Relaxed);
    }
}
