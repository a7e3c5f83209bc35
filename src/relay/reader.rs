//! Feeds the window: lists the ready rows, fetches them in pages, and paces the polling.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::config::Settings;
use crate::domain::row::Listed;
use crate::domain::triage::{MAX_ATTRIBUTES_BYTES, Triage};
use crate::domain::window::Window;
use crate::store::{Fault, Fetched};

/// New rows per list. Each list walks over the window's rows again, and on PostgreSQL over any
/// dead index entries, so a long list is cheaper per row.
const LIST_ROWS: usize = 20_000;
const PAGE_ROWS: usize = 1000;
const FIRST_PAGE_ROWS: usize = 16;
const PAGE_BYTES: u64 = 8 << 20;
const BUSY_POLL: Duration = Duration::from_millis(1);

pub enum Read {
    List { started: Instant, limit: usize },
    Page { rows: Vec<Listed>, inline_bytes: u64 },
}

pub enum Rows {
    Listed(Vec<Listed>),
    Fetched(Vec<Fetched>),
}

pub struct Reader {
    pub worker: Worker<Read, Rows>,
    triage: Triage,
    poll_interval: Duration,
    compensate_after: Duration,
    /// Listed and not yet fetched.
    queue: VecDeque<Listed>,
    /// The window's count of rewinds when the list began.
    rewinds: u64,
    /// Sizes of the rows that were too large for their page.
    sizes: HashMap<i64, u64>,
    page_rows: usize,
    next_list: Instant,
    last_traffic: Instant,
    /// When the last list began, if it found nothing new.
    empty_since: Option<Instant>,
}

impl Reader {
    pub fn new(settings: &Settings, triage: Triage) -> Self {
        Self {
            worker: Worker::new(&settings.database, "read the outbox"),
            triage,
            poll_interval: settings.relay.poll_interval,
            compensate_after: settings.relay.compensate_after,
            queue: VecDeque::new(),
            rewinds: 0,
            sizes: HashMap::new(),
            page_rows: FIRST_PAGE_ROWS,
            next_list: Instant::now(),
            last_traffic: Instant::now(),
            empty_since: None,
        }
    }

    /// Starts the next read if one is due. Says whether that was a list.
    pub fn advance(&mut self, window: &mut Window, may_fetch: bool, now: Instant) -> bool {
        if !self.worker.is_idle() {
            return false;
        }
        if self.rewinds != window.rewinds() {
            self.rewinds = window.rewinds();
            self.queue.clear();
            self.hurry(now);
        }
        if self.queue.is_empty() && now >= self.next_list && window.room() > 0 {
            self.sizes.clear();
            window.begin_list();
            let (limit, min_age) = (window.unsettled() + LIST_ROWS, self.compensate_after);
            self.worker.start(|mut store| async move {
                let rows = store.list(limit, min_age).await.map(Rows::Listed);
                (store, Read::List { started: now, limit }, rows)
            });
            return true;
        }
        if may_fetch
            && !self.queue.is_empty()
            && window.room() >= self.page_rows.min(self.queue.len())
        {
            let (rows, inline_bytes) = self.next_page();
            self.worker.start(|mut store| async move {
                let fetched = store
                    .fetch(rows.iter().map(|listed| listed.row.id).collect(), inline_bytes)
                    .await;
                (store, Read::Page { rows, inline_bytes }, fetched.map(Rows::Fetched))
            });
        }
        false
    }

    /// Rows of unknown size get an equal share of the page. Known ones are taken while they fit.
    fn next_page(&mut self) -> (Vec<Listed>, u64) {
        let (mut count, mut total, mut largest) = (0, 0, 0);
        for size in self.queue.iter().map_while(|listed| self.sizes.get(&listed.row.id)) {
            if count > 0 && total + size > PAGE_BYTES {
                break;
            }
            (count, total, largest) = (count + 1, total + size, largest.max(*size));
        }
        if count == 0 {
            count = self.page_rows.min(self.queue.len());
            largest = (PAGE_BYTES / count as u64).min(self.triage.max_message_bytes);
        }
        (self.queue.drain(..count).collect(), largest)
    }

    pub fn finish(
        &mut self,
        (read, result): (Read, Result<Rows, Fault>),
        window: &mut Window,
        now: Instant,
    ) {
        self.empty_since = None;
        match (read, result) {
            _ if self.rewinds != window.rewinds() => {}
            (Read::List { started, limit }, Ok(Rows::Listed(rows))) => {
                let is_full = rows.len() == limit;
                self.queue = window.unseen(rows);
                if self.queue.is_empty() {
                    self.empty_since = Some(started);
                } else {
                    self.last_traffic = now;
                }
                // Polling eases off with the length of the lull, and never takes over the database.
                let lull = (now - self.last_traffic) / 16;
                let pause = lull.max(now - started).max(BUSY_POLL).min(self.poll_interval);
                self.next_list = if is_full && !self.queue.is_empty() { now } else { now + pause };
            }
            (Read::Page { rows, inline_bytes }, Ok(Rows::Fetched(fetched))) => {
                self.admit(rows, fetched, inline_bytes, window, now)
            }
            _ => {
                self.queue.clear();
                self.page_rows = FIRST_PAGE_ROWS;
            }
        }
    }

    fn admit(
        &mut self,
        page: Vec<Listed>,
        fetched: Vec<Fetched>,
        inline_bytes: u64,
        window: &mut Window,
        now: Instant,
    ) {
        let mut fetched = fetched.into_iter().peekable();
        let mut postponed = Vec::new();
        let mut largest = 1;
        for listed in page {
            // A row that is missing, or has another identity, was settled or deleted since the list.
            let Some(Fetched { columns, .. }) = fetched
                .next_if(|row| row.row.id == listed.row.id)
                .filter(|row| row.row == listed.row)
            else {
                continue;
            };
            let size = columns.body_size + columns.attributes_size;
            let is_oversized = columns.body_size > self.triage.max_message_bytes
                || columns.attributes_size > MAX_ATTRIBUTES_BYTES;
            largest = largest.max(size);
            if postponed.is_empty() && (size <= inline_bytes || is_oversized) {
                window.admit(self.triage.judge(listed, columns), now);
            } else {
                self.sizes.insert(listed.row.id, if is_oversized { 0 } else { size });
                postponed.push(listed);
            }
        }
        for listed in postponed.into_iter().rev() {
            self.queue.push_front(listed);
        }
        // MySQL reads a whole body to tell its size, so pages shrink when bodies are large.
        let fitting = usize::try_from(PAGE_BYTES / 2 / largest).unwrap_or(PAGE_ROWS);
        self.page_rows = fitting.clamp(FIRST_PAGE_ROWS, PAGE_ROWS).min(self.page_rows * 4);
    }

    /// Rows may have become ready.
    pub fn hurry(&mut self, now: Instant) {
        (self.next_list, self.last_traffic) = (now, now);
    }

    /// When the next list is due, if that is all it waits for.
    pub fn next_deadline(&self, window: &Window) -> Option<Instant> {
        (self.worker.is_idle() && self.queue.is_empty() && window.room() > 0)
            .then_some(self.next_list)
    }

    /// Whether a list that began after `instant` found nothing new.
    pub fn found_nothing_since(&self, instant: Instant) -> bool {
        self.empty_since.is_some_and(|started| started >= instant)
    }
}
