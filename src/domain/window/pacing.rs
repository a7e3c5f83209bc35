//! Decides what to read next, how much of it, and when.
//!
//! A *list* gives the ids of the lowest ready rows. They are then fetched in *pages*, which are
//! bounded in rows, bytes and time. Between pages, a *look* may put urgent rows first. One read is under
//! way at a time.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Window;
use super::look_ahead::LookAhead;
use crate::domain::batch_size::BatchSize;
use crate::domain::message::builder::MessageBuilder;
use crate::domain::partition_hint::{HintKeeper, PartitionHint};
use crate::domain::row::{Fetched, ListRequest, Listed, Listing, LookRequest, Looked};
use crate::domain::trouble::Unwritable;

/// The timer rounds this up to a millisecond.
const BUSY_POLL: Duration = Duration::from_micros(1);
const MANY_PARKS: usize = 50;
const MANY_WAKES: usize = 50;
const PARKS_RECHECK: Duration = Duration::from_millis(5);
/// Parks that the database does not take must not stop the reading.
const PARKS_PATIENCE: Duration = Duration::from_secs(1);

/// A page of retries that takes longer to read, as rows that cannot be read do, lowers their quota.
const SLOW_PAGE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct ReadLimits {
    /// New rows per list. Each list walks over the window's rows again, and on PostgreSQL over any
    /// dead index entries, so a long list is cheaper per row.
    pub list_rows: usize,
    pub look_rows: usize,
    pub page_rows: usize,
    pub page_bytes: u64,
    /// Retries to wake for one list. Twice as many can be in the window, and must leave room for a page.
    pub retry_rows: usize,
    /// While no more rows than this are ready, and all are small, the list fetches them too, which
    /// saves a round trip. It is also the size of the first page.
    pub few_rows: usize,
    pub small_row_bytes: u64,
    pub poll_interval: Duration,
    /// Younger rows are left to the application.
    pub min_age: Duration,
    pub timeout: Duration,
}

impl ReadLimits {
    pub fn new(poll_interval: Duration, min_age: Duration, timeout: Duration) -> Self {
        Self {
            list_rows: 20_000,
            look_rows: 5000,
            page_rows: 1000,
            page_bytes: 8 << 20,
            retry_rows: 1000,
            few_rows: 16,
            small_row_bytes: 16 << 10,
            poll_interval,
            min_age,
            timeout,
        }
    }
}

#[derive(Debug)]
pub enum Read {
    List { started: Instant, request: ListRequest },
    Page { rows: Vec<Listed>, inline_bytes: u64 },
    Look(LookRequest),
}

pub enum ReadEnd {
    Listed(Listing),
    Fetched(Vec<Fetched>),
    Looked(Looked),
    TimedOut,
    Failed,
}

pub struct Pacer {
    limits: ReadLimits,
    pub builder: MessageBuilder,
    /// These two are as the last list found them.
    unidentified: Option<Unwritable>,
    out_of_turn: usize,
    hints: HintKeeper,
    retry_quota: usize,
    /// Listed and not yet fetched.
    queue: VecDeque<Listed>,
    look_ahead: Option<LookAhead>,
    /// The last look's rows are at the front of the queue, and no page has been taken since.
    has_urgent_rows: bool,
    /// The window's count of rewinds when the list began.
    rewinds: u64,
    /// Sizes of the rows that were too large for their page.
    sizes: HashMap<i64, u64>,
    /// As the bodies allow; the next two are as the time allows.
    page_rows: usize,
    page_size: BatchSize,
    list_size: BatchSize,
    /// Counts as more than a few before the first list.
    last_list_rows: usize,
    is_behind: bool,
    were_rows_small: bool,
    /// Since the last backlog of woken rows was through.
    woken_rows: usize,
    next_list: Instant,
    awaits_parks_since: Option<Instant>,
    last_traffic: Instant,
    /// When the last complete list began, if no read has found anything new since.
    empty_since: Option<Instant>,
    /// When a read last gave a row, or found that there is none.
    progressed_at: Option<Instant>,
}

impl Pacer {
    pub fn new(limits: ReadLimits, builder: MessageBuilder, now: Instant) -> Self {
        Self {
            limits,
            look_ahead: LookAhead::new(&builder.routes, limits.look_rows, limits.timeout, now),
            has_urgent_rows: false,
            builder,
            unidentified: None,
            out_of_turn: 0,
            hints: HintKeeper::default(),
            retry_quota: limits.retry_rows,
            queue: VecDeque::new(),
            rewinds: 0,
            sizes: HashMap::new(),
            page_rows: limits.page_rows,
            page_size: BatchSize::new(limits.few_rows, limits.page_rows, limits.timeout),
            list_size: BatchSize::new(limits.list_rows, limits.list_rows, limits.timeout),
            last_list_rows: usize::MAX,
            is_behind: false,
            were_rows_small: true,
            woken_rows: 0,
            next_list: now,
            awaits_parks_since: None,
            last_traffic: now,
            empty_since: None,
            progressed_at: None,
        }
    }

    /// The read that is due, if any. Call only while none is under way.
    pub fn next_read(
        &mut self,
        window: &mut Window,
        may_fetch: bool,
        now: Instant,
    ) -> Option<Read> {
        if self.rewinds != window.rewinds() {
            self.rewinds = window.rewinds();
            self.queue.clear();
            self.empty_since = None;
            self.hurry(now);
        }
        if let Some(front) = self.queue.front() {
            if let Some(ahead) = self.look_ahead.as_mut().filter(|it| now >= it.next_look())
                && may_fetch
                && !self.has_urgent_rows
                // A row that was too large for its page needs the front of the next.
                && !self.sizes.contains_key(&front.row.id)
            {
                return Some(Read::Look(ahead.request(front.row.id, self.limits.min_age)));
            }
            return (may_fetch && window.room() >= self.next_page_rows()).then(|| self.next_page());
        }
        if now < self.next_list || window.room() == 0 {
            return None;
        }
        if self.awaits_parks(window, now) {
            self.next_list = now + PARKS_RECHECK;
            return None;
        }
        self.sizes.clear();
        self.has_urgent_rows = false;
        window.begin_list();
        let ReadLimits { few_rows, small_row_bytes, min_age, .. } = self.limits;
        let (limit, inline_bytes) =
            match may_fetch && self.last_list_rows <= few_rows && self.were_rows_small {
                true => (2 * few_rows, Some(small_row_bytes.min(self.builder.max_message_bytes))),
                false => (window.unsettled() + self.list_size.get(), None),
            };
        let hint = self.hints.hint_for_list(now);
        let expects_none =
            self.last_list_rows == 0 && now > self.last_traffic + self.limits.poll_interval;
        let follows_wakes = self.woken_rows > MANY_WAKES;
        Some(Read::List {
            started: now,
            request: ListRequest {
                hint,
                limit,
                min_age,
                inline_bytes,
                expects_none,
                follows_wakes,
            },
        })
    }

    /// A list looks up each row's first parked neighbour. If a key's rows are parked while it runs, each
    /// of their lookups steps over all the others, which takes seconds for a thousand.
    fn awaits_parks(&mut self, window: &Window, now: Instant) -> bool {
        let awaits = window.unsettled() > MANY_PARKS
            && window.parking() > MANY_PARKS
            && now < *self.awaits_parks_since.get_or_insert(now) + PARKS_PATIENCE;
        self.awaits_parks_since.take_if(|_| !awaits);
        awaits
    }

    fn next_page_rows(&self) -> usize {
        self.page_rows.min(self.page_size.get()).min(self.queue.len())
    }

    /// Rows of unknown size get an equal share of the page. Known ones are taken while they fit.
    fn next_page(&mut self) -> Read {
        let mut count = 0;
        let mut total = 0;
        let mut largest = 0;
        for size in self.queue.iter().map_while(|listed| self.sizes.get(&listed.row.id)) {
            if count > 0 && (total + size > self.limits.page_bytes || count == self.page_size.get())
            {
                break;
            }
            count += 1;
            total += size;
            largest = largest.max(*size);
        }
        if count == 0 {
            count = self.next_page_rows();
            largest = (self.limits.page_bytes / count as u64).min(self.builder.max_message_bytes);
        }
        let mut rows = Vec::from_iter(self.queue.drain(..count));
        // Only urgent rows are out of order, and those have no key.
        rows.sort_by_key(|listed| listed.row.id);
        self.has_urgent_rows = false;
        Read::Page { rows, inline_bytes: largest }
    }

    pub fn read_ended(
        &mut self,
        read: Read,
        end: ReadEnd,
        took: Duration,
        window: &mut Window,
        now: Instant,
    ) {
        self.resize(&read, &end, took);
        match (read, end) {
            _ if self.rewinds != window.rewinds() => {}
            (Read::List { started, request }, ReadEnd::Listed(listing)) => {
                if !listing.is_partial {
                    self.hints.complete_list_ended(took, now);
                }
                self.listed(started, &request, listing, window, now)
            }
            (Read::Page { rows, inline_bytes }, ReadEnd::Fetched(fetched)) => {
                self.adjust_retry_quota(&fetched, took);
                self.admit(rows, fetched, inline_bytes, window, now - took..now)
            }
            (Read::Look(request), ReadEnd::Looked(mut looked)) => {
                self.hints.learn(std::mem::take(&mut looked.hours), now);
                let found = self.look_ahead.as_mut().map(|it| it.ended(request, looked, took, now));
                self.put_first(found.unwrap_or_default(), window);
            }
            (Read::Look(_), end) => {
                let is_timeout = matches!(end, ReadEnd::TimedOut);
                self.look_ahead.iter_mut().for_each(|it| it.failed(is_timeout, now));
            }
            _ => {
                self.empty_since = None;
                self.queue.clear();
                // Only a fetch of its own finds a row that cannot be read.
                self.last_list_rows = usize::MAX;
            }
        }
    }

    fn adjust_retry_quota(&mut self, page: &[Fetched], took: Duration) {
        let retries = page.iter().filter(|row| !row.columns.last_error.is_empty()).count();
        if took > SLOW_PAGE && 2 * retries > page.len() {
            self.retry_quota = retries.div_ceil(4);
        } else if retries > 0 {
            self.retry_quota = self.limits.retry_rows.min(2 * self.retry_quota);
        }
    }

    /// Takes a quarter of a page at most, so that the backlog goes on.
    fn put_first(&mut self, mut urgent: Vec<Listed>, window: &Window) {
        urgent.retain(|listed| window.is_unseen(listed.row));
        urgent.truncate(self.next_page_rows().div_ceil(4));
        self.has_urgent_rows = !urgent.is_empty();
        if self.has_urgent_rows {
            self.queue
                .retain(|it| urgent.binary_search_by_key(&it.row.id, |it| it.row.id).is_err());
            urgent.into_iter().rev().for_each(|listed| self.queue.push_front(listed));
        }
    }

    fn listed(
        &mut self,
        started: Instant,
        request: &ListRequest,
        listing: Listing,
        window: &mut Window,
        now: Instant,
    ) {
        let is_full = listing.seen == request.limit;
        self.last_list_rows = listing.seen;
        if request.follows_wakes && listing.seen <= self.limits.few_rows {
            self.woken_rows = 0;
        }
        self.hints.learn(listing.hours, now);
        if !listing.is_partial {
            self.unidentified = listing.unidentified;
            self.out_of_turn = listing.out_of_turn;
        }
        if listing.has_keyed_rows {
            self.hints.require_complete_list();
        }
        // Only a complete list shows what each keyed row must wait for.
        let lacks_order = listing.is_partial && listing.has_keyed_rows;
        let is_void = lacks_order || (is_full && request.inline_bytes.is_some());
        let unseen =
            if is_void { VecDeque::new() } else { window.unseen(listing.rows, is_full, now) };
        self.is_behind = unseen.len() > self.limits.page_rows;
        if let Some(ahead) = self.look_ahead.as_mut().filter(|_| !self.is_behind) {
            ahead.rest_until(now + self.limits.poll_interval);
        }
        let has_more = is_void || (is_full && !unseen.is_empty());
        if unseen.is_empty() && !has_more {
            self.progressed_at = Some(now);
            if !listing.is_partial {
                self.empty_since = Some(started);
            }
        } else {
            self.empty_since = None;
            self.last_traffic = now;
        }
        self.next_list =
            if has_more { now } else { now + self.pause(now - started, listing.seen, now) };
        match request.inline_bytes {
            Some(inline_bytes) if !unseen.is_empty() => {
                self.admit(unseen.into(), listing.fetched, inline_bytes, window, started..now)
            }
            _ => self.queue = unseen,
        }
    }

    fn resize(&mut self, read: &Read, end: &ReadEnd, took: Duration) {
        let (rows, size) = match read {
            Read::List { request: ListRequest { inline_bytes: Some(_), .. }, .. }
            | Read::Look(_) => return,
            Read::List { .. } => (self.list_size.get(), &mut self.list_size),
            Read::Page { rows, .. } => (rows.len(), &mut self.page_size),
        };
        match end {
            ReadEnd::Listed(_) | ReadEnd::Fetched(_) => size.succeeded(rows, took),
            ReadEnd::TimedOut => size.timed_out(rows),
            ReadEnd::Looked(_) | ReadEnd::Failed => {}
        }
    }

    /// Polling eases off with the length of the lull, and with the cost of a list: a long one
    /// mostly walks over rows that are in the window already.
    fn pause(&self, list_took: Duration, rows_seen: usize, now: Instant) -> Duration {
        let lull = (now - self.last_traffic).saturating_sub(self.limits.poll_interval / 2) / 16;
        let rest = if rows_seen <= self.limits.few_rows {
            list_took.saturating_sub(Duration::from_millis(1))
        } else {
            list_took * (1 + rows_seen as u32 / 1000)
        };
        lull.max(rest).max(BUSY_POLL).min(self.limits.poll_interval)
    }

    fn admit(
        &mut self,
        page: Vec<Listed>,
        fetched: Vec<Fetched>,
        inline_bytes: u64,
        window: &mut Window,
        Range { start: read_began, end: now }: Range<Instant>,
    ) {
        self.progressed_at = Some(now);
        let mut fetched = fetched.into_iter().peekable();
        let mut postponed = Vec::new();
        let mut largest = 1;
        for listed in page {
            while fetched.next_if(|row| row.row.id < listed.row.id).is_some() {}
            // A row that is missing was settled or deleted since the list.
            let Some(Fetched { row, columns }) = fetched.next_if(|row| row.row.id == listed.row.id)
            else {
                continue;
            };
            // It was redirected, or its id reissued. Only a new list has its place in the order.
            if row != listed.row {
                self.queue.clear();
                self.hurry(now);
                return;
            }
            let size = columns.size();
            let is_oversized = self.builder.is_oversized(&columns);
            largest = largest.max(size);
            if postponed.is_empty() && (size <= inline_bytes || is_oversized) {
                window.admit(self.builder.build(listed, columns), read_began, now);
            } else {
                self.sizes.insert(listed.row.id, if is_oversized { 0 } else { size });
                postponed.push(listed);
            }
        }
        for listed in postponed.into_iter().rev() {
            self.queue.push_front(listed);
        }
        self.were_rows_small = largest <= self.limits.small_row_bytes;
        // MySQL reads a whole body to tell its size, so pages shrink when bodies are large.
        let ReadLimits { few_rows, page_rows, page_bytes, .. } = self.limits;
        let fitting = usize::try_from(page_bytes / 2 / largest).unwrap_or(page_rows);
        self.page_rows = fitting.clamp(few_rows, page_rows);
    }

    /// The last list found more than a page of rows to fetch.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Rows may have become ready, in any partition.
    pub fn hurry(&mut self, now: Instant) {
        self.next_list = now;
        self.last_traffic = now;
        self.hints.require_complete_list();
    }

    /// So many parked rows have become ready.
    pub fn note_woken(&mut self, rows: usize, now: Instant) {
        self.woken_rows += rows;
        self.hurry(now);
    }

    /// For the statements on rows that it has listed.
    pub fn hint(&self) -> &PartitionHint {
        self.hints.hint()
    }

    pub fn retry_quota(&self) -> usize {
        self.retry_quota
    }

    /// Ready rows that have no identity and cannot be given one.
    pub fn unidentified(&self) -> Option<&Unwritable> {
        self.unidentified.as_ref()
    }

    /// Rows that count as due, and wait for a row with a higher id.
    pub fn out_of_turn(&self) -> usize {
        self.out_of_turn
    }

    pub fn progressed_at(&self) -> Option<Instant> {
        self.progressed_at
    }

    pub fn waits_for_room(&self, window: &Window) -> bool {
        window.room() < self.next_page_rows().max(1)
    }

    /// When the next list is due, if that is all it waits for.
    pub fn next_deadline(&self, window: &Window) -> Option<Instant> {
        (self.queue.is_empty() && window.room() > 0).then_some(self.next_list)
    }

    /// Whether a complete list that began after `instant` found nothing new.
    pub fn found_nothing_since(&self, instant: Instant) -> bool {
        self.empty_since.is_some_and(|started| started >= instant)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::message::builder::{Candidate, Plan};
    use crate::domain::retry::RetryPolicy;
    use crate::domain::row::RowRef;
    use crate::domain::window::{Limits, WriteEnd};

    fn pacer_and_window(start: Instant) -> (Pacer, Window) {
        let second = Duration::from_secs(1);
        let retry = RetryPolicy { initial: second, max: second, max_attempts: 0 };
        let builder = MessageBuilder {
            outbox_id: Default::default(),
            routes: [].into(),
            max_message_bytes: 1,
            retry,
            is_tracing: false,
            dead_ends: Default::default(),
        };
        let pacer = Pacer::new(ReadLimits::new(second, second, second), builder, start);
        (pacer, Window::new(Limits::new(2000, second), retry))
    }

    #[test]
    fn lists_allow_for_many_wakes_until_one_is_short() {
        let now = Instant::now();
        let (mut pacer, mut window) = pacer_and_window(now);
        // The rows woken before each list, the rows that it sees, and whether it allows for wakes.
        for (woken, seen, expected) in
            [(30, 0, false), (30, 500, true), (0, 500, true), (0, 1, true), (0, 500, false)]
        {
            pacer.note_woken(woken, now);
            let read = pacer.next_read(&mut window, true, now).unwrap();
            assert!(
                matches!(&read, Read::List { request, .. } if request.follows_wakes == expected)
            );
            let end = ReadEnd::Listed(Listing { seen, ..Listing::default() });
            pacer.read_ended(read, end, Duration::ZERO, &mut window, now);
        }
    }

    #[test]
    fn a_list_waits_for_many_parks_but_not_for_ever() {
        let start = Instant::now();
        let second = Duration::from_secs(1);
        for (is_written, waited) in [(true, PARKS_RECHECK), (false, PARKS_PATIENCE)] {
            let (mut pacer, mut window) = pacer_and_window(start);
            for id in 1..1000 {
                let listed = Listed { row: RowRef { id, inserted_at: 1 }, first_parked: Some(0) };
                let plan = Plan::Send(Box::default(), Default::default());
                window.admit(
                    Candidate {
                        listed,
                        key: Some([1].into()),
                        is_retry: false,
                        plan,
                        deadline: None,
                        read_at: 0,
                        traced: None,
                        expected: None,
                    },
                    start,
                    start,
                );
            }
            assert!(pacer.next_read(&mut window, true, start).is_none());
            if is_written {
                let batch = window.take_batch(1000);
                window.write_ended(batch, WriteEnd::Committed { took: second }, start);
            }
            assert!(pacer.next_read(&mut window, true, start + waited).is_some());
        }
    }
}
