//! Sends rows again to one queue, in the order given. Repairs and replays share it.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use super::Context;
use crate::broker::DirectPublisher;
use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::resend::Resend;
use crate::domain::message::timing::{micros, time_left};
use crate::domain::message::{Message, Outcome, RefusalScope};
use crate::domain::receipts::chain::Link;
use crate::domain::receipts::throttle::MAX_PORTION;
use crate::domain::row::{Columns, Fetched, Micros};
use crate::domain::window::Isolation;
use crate::store::{AnyRows, StoreError};

/// Larger rows are read one at a time.
const PAGE_ROW_BYTES: u64 = 16 << 10;
const MAX_WAVE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Sent,
    /// It was not tried, or the queue did not take it this time.
    Unsent,
    /// The row has been deleted or discarded.
    Vanished,
    Expired,
    /// The row itself is at fault, so that another try would fail too.
    Unsendable(String),
}

pub struct Resender<'a> {
    context: &'a Context<'a>,
    queue: String,
    rows: AnyRows,
    builder: MessageBuilder,
    publisher: Option<DirectPublisher>,
    /// After any trouble it is 1, so that a refusal is one message's, and it doubles with each success.
    wave_size: usize,
    /// The start of the last read, on this process's clock and on the database's.
    last_read: (Instant, Micros),
}

/// Messages that are unconfirmed together. It has one of each key at most, since a nacked one could be passed.
#[derive(Default)]
struct Wave {
    messages: Vec<Message>,
    /// The place of each among the resends, by its row's id.
    places: HashMap<i64, usize>,
    keys: HashSet<String>,
    bytes: usize,
}

impl<'a> Resender<'a> {
    pub fn new(context: &'a Context<'a>, queue: &str) -> Self {
        Self {
            context,
            queue: queue.to_owned(),
            rows: AnyRows::new(&context.outbox.database),
            builder: context.outbox.settings.message_builder(context.outbox_id),
            publisher: None,
            wave_size: 1,
            last_read: (Instant::now(), 0),
        }
    }

    pub async fn close(&mut self) {
        if let Some(publisher) = self.publisher.take() {
            publisher.close().await;
        }
    }

    /// Gives a fate for each. It stops at trouble with the queue or a server, whose cause it gives too.
    pub async fn send(&mut self, resends: &[Resend]) -> (Vec<Fate>, Result<(), String>) {
        let mut fates = vec![Fate::Unsent; resends.len()];
        let result = self.send_all(resends, &mut fates).await;
        if result.is_err() {
            self.wave_size = 1;
        }
        (fates, result)
    }

    async fn send_all(&mut self, resends: &[Resend], fates: &mut [Fate]) -> Result<(), String> {
        let mut ids = Vec::from_iter(resends.iter().map(|it| it.row.id));
        ids.sort_unstable();
        ids.dedup();
        let read_began = Instant::now();
        let page = self.rows.fetch(ids, PAGE_ROW_BYTES, &self.builder.routes).await;
        let page = page.map_err(|it| it.to_string())?;
        self.last_read = (read_began, page.first().map_or(0, |it| it.columns.read_at));
        let mut page = HashMap::<_, _>::from_iter(page.into_iter().map(|it| (it.row, it)));
        let places =
            HashMap::<_, _>::from_iter(resends.iter().zip(0..).map(|(it, place)| (it.row, place)));
        let mut wave = Wave::default();
        let mut predecessors = Vec::from_iter(resends.iter().map(|it| it.predecessor.as_ref()));
        for (place, resend) in resends.iter().enumerate() {
            let columns =
                self.whole(page.remove(&resend.row)).await.map_err(|it| it.to_string())?;
            let Some(columns) = columns.filter(|it| !it.discarded) else {
                fates[place] = Fate::Vanished;
                continue;
            };
            if let Some(unreadable) = columns.unreadable.as_ref().filter(|it| !it.is_invalid) {
                self.publish(wave, fates).await?;
                return Err(format!("row {} cannot be read: {}", resend.row.id, unreadable.cause));
            }
            let mut message = match self.builder.resend(resend, columns, &self.queue) {
                Ok(message) => message,
                Err(cause) => {
                    fates[place] = Fate::Unsendable(cause);
                    continue;
                }
            };
            let is_key_taken =
                message.ordering_key.as_ref().is_some_and(|key| wave.keys.contains(key));
            if is_key_taken || wave.messages.len() >= self.wave_size || wave.bytes >= MAX_WAVE_BYTES
            {
                self.publish(std::mem::take(&mut wave), fates).await?;
            }
            // Its predecessor has the same key, so any wave with that one has ended by now.
            let place_of = |link: Option<&Link>| places.get(&link?.row).copied();
            // A row that will never be sent is no link in the chain.
            while let Some(earlier) = place_of(predecessors[place])
                && matches!(fates[earlier], Fate::Vanished | Fate::Expired)
            {
                predecessors[place] = predecessors[earlier];
            }
            if place_of(predecessors[place]).is_some_and(|earlier: usize| {
                matches!(fates[earlier], Fate::Unsent | Fate::Unsendable(_))
            }) {
                continue;
            }
            message.name_predecessors(predecessors[place].iter().map(|link| (&*self.queue, *link)));
            wave.places.insert(message.row_id, place);
            wave.keys.extend(message.ordering_key.clone());
            wave.bytes += message.size();
            wave.messages.push(message);
        }
        self.publish(wave, fates).await
    }

    /// `None` if the row is gone, or another has its id by now.
    async fn whole(&self, fetched: Option<Fetched>) -> Result<Option<Columns>, StoreError> {
        let Some(fetched) = fetched else { return Ok(None) };
        let row = fetched.row;
        let whole = self.rows.whole(fetched, PAGE_ROW_BYTES, &self.builder).await?;
        Ok(whole.filter(|it| it.row == row).map(|it| it.columns))
    }

    async fn publish(&mut self, mut wave: Wave, fates: &mut [Fate]) -> Result<(), String> {
        if wave.messages.is_empty() {
            return Ok(());
        }
        let settings = self.context.outbox.settings;
        let publisher = match self.publisher.take().filter(DirectPublisher::is_usable) {
            Some(publisher) => publisher,
            None => DirectPublisher::connect(&settings.broker, settings.relay.confirm_timeout)
                .await
                .map_err(|it| it.to_string())?,
        };
        let publisher = self.publisher.insert(publisher);
        let (read_began, read_at) = self.last_read;
        let now = read_at.saturating_add(micros(read_began.elapsed()));
        wave.messages.retain_mut(|message| {
            let Some(deadline) = message.deadline else { return true };
            match time_left(deadline.at, now) {
                Some(left) => message.limit_expiration(left),
                None => fates[wave.places[&message.row_id]] = Fate::Expired,
            }
            fates[wave.places[&message.row_id]] != Fate::Expired
        });
        let isolation = if self.wave_size == 1 { Isolation::Exclusive } else { Isolation::None };
        let mut trouble = None;
        for (id, outcome) in publisher.publish(wave.messages, isolation).await {
            let fate = &mut fates[wave.places[&id]];
            match outcome {
                Outcome::Delivered => *fate = Fate::Sent,
                Outcome::Refused(it)
                    if matches!(it.scope, RefusalScope::Message | RefusalScope::Connection) =>
                {
                    *fate = Fate::Unsendable(it.failure().last_error().to_owned())
                }
                Outcome::Refused(it) => {
                    trouble = Some(format!("{}; grant write permission on amq.default", it.cause))
                }
                Outcome::Returned(_) => {
                    trouble = Some("the queue does not exist; declare it".to_owned())
                }
                Outcome::Nacked => trouble = Some("the queue is full or failing".to_owned()),
                Outcome::TimedOut => {
                    trouble = Some("no confirm comes; the queue may lack its majority".to_owned())
                }
                Outcome::Interrupted(_) => trouble = Some(publisher.last_error()),
            }
        }
        self.wave_size = MAX_PORTION.min(2 * self.wave_size);
        trouble.map_or(Ok(()), Err)
    }
}
