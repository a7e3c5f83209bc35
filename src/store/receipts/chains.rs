//! Finds the open entry that comes before a message in its chain.

use std::collections::HashMap;

use itertools::Itertools;

use super::{ReceiptTables, row_of_entry};
use crate::domain::message::resend::Resend;
use crate::domain::message::routes::{Route, receivers_of};
use crate::domain::receipts::EntryState;
use crate::domain::receipts::chain::{ChainId, Link, Place};
use crate::domain::receipts::repair::Predecessor;
use crate::domain::row::{Fetched, RowRef};
use crate::store::Result;
use crate::store::outbox::OutboxTable;
use crate::store::session::Query;
use crate::store::sql::Sql;

/// A place in a chain: its id, and a position.
pub(super) type ChainPlace = (ChainId, i64);

handle! {
    /// Tells rows that are about to be sent where they stand in their chains.
    ChainLookup, Delivery
}

/// A row's entry for one queue.
struct OwnEntry {
    is_open: bool,
    /// Only while it is open.
    place: Option<ChainPlace>,
}

impl ChainLookup {
    /// Fills in `Columns::places`. It reads nothing unless a keyed row has receivers.
    pub async fn place(&self, rows: &mut [Fetched], routes: &[Route]) -> Result<()> {
        let mut keyed = Vec::new();
        for fetched in rows.iter_mut().filter(|it| !it.columns.ordering_key.is_empty()) {
            let queues = receivers_of(routes, &fetched.columns.destination());
            let chains = queues
                .iter()
                .map(|queue| (queue, ChainId::of(queue, &fetched.columns.ordering_key)));
            let chains = chains.collect_vec();
            keyed.extend((!chains.is_empty()).then_some((fetched, chains)));
        }
        if keyed.is_empty() {
            return Ok(());
        }
        let tables = self.receipt_tables();
        let all_chains = keyed.iter().flat_map(|(_, chains)| chains).map(|(_, chain)| chain.0);
        let last = self.query(tables.last_links(&all_chains.unique().collect_vec())).await?;
        let last = HashMap::<_, _>::from_iter(last.into_iter().flatten());
        // Second, so that a row's own entry can never pass for its predecessor.
        let own = self.own_entries(keyed.iter().map(|(fetched, _)| fetched.row)).await?;
        let earlier = self.predecessors(own.values().filter_map(|it| it.place)).await?;
        for (fetched, chains) in keyed {
            for (queue, chain) in chains {
                let place = match own.get(&(fetched.row, queue.to_string())) {
                    None => Place::Last { after: last.get(&chain).cloned() },
                    Some(entry) => Place::Kept { after: link_before(entry, &earlier) },
                };
                fetched.columns.places.push((chain, place));
            }
        }
        Ok(())
    }

    /// For a replay to one queue. Only a row that this queue still owes a receipt for is in a chain.
    pub async fn resends(&self, rows: &[RowRef], queue: &str) -> Result<Vec<Resend>> {
        let mut own = self.own_entries(rows.iter().copied()).await?;
        own.retain(|(_, its_queue), _| its_queue == queue);
        let earlier = self.predecessors(own.values().filter_map(|it| it.place)).await?;
        let resend = |row: &RowRef| {
            let entry = own.get(&(*row, queue.to_owned()));
            Resend {
                row: *row,
                is_owed: entry.is_some_and(|it| it.is_open),
                predecessor: entry.and_then(|entry| link_before(entry, &earlier)),
            }
        };
        Ok(rows.iter().map(resend).collect())
    }

    async fn own_entries(
        &self,
        rows: impl Iterator<Item = RowRef>,
    ) -> Result<HashMap<(RowRef, String), OwnEntry>> {
        let columns = columns! { queue: String, state: EntryState, open_chain_id: Option<i64>, chain_position: i64 };
        let entries = row_of_entry().and(columns).map(|(row, it)| {
            let place = it.open_chain_id.map(|chain| (ChainId(chain), it.chain_position));
            ((row, it.queue), OwnEntry { is_open: it.state.is_open(), place })
        });
        let rows = self.receipt_tables().entries_with_ids(rows);
        Ok(self.query(entries.from(rows)).await?.into_iter().collect())
    }
}

fn link_before(entry: &OwnEntry, earlier: &HashMap<ChainPlace, Predecessor>) -> Option<Link> {
    Some(earlier.get(&entry.place?)?.link.clone())
}

impl OutboxTable {
    /// The nearest open entry before each of these places that has one.
    pub(super) async fn predecessors(
        &self,
        places: impl Iterator<Item = ChainPlace>,
    ) -> Result<HashMap<ChainPlace, Predecessor>> {
        let tables = self.receipt_tables();
        let places = places.collect_vec();
        let columns = link().and(columns! { state: EntryState, sent_at: i64, open_chain_id: i64 });
        // One statement each, since MySQL would not take the bound from a join as the start of a range.
        let statement = |columns: &Sql, (chain, position): &ChainPlace| {
            sql!(
                "SELECT {columns}, {position} AS follower FROM {t} {by_chain} WHERE open_chain_id = {chain} \
                 AND chain_position < {position} ORDER BY chain_position DESC LIMIT 1",
                columns,
                position,
                t = tables.entries,
                by_chain = tables.by_chain,
                chain = chain.0
            )
        };
        let statements = Sql::join(places.iter().map(|it| statement(&columns.text, it)), "; ");
        let query = columns.and(columns! { follower: i64 }).within(|_| statements);
        let found = self.query(query).await?.into_iter().map(|((link, it), asked)| {
            let is_awaited = it.state == EntryState::Awaited;
            let predecessor = Predecessor { link, is_awaited, sent_at: it.sent_at };
            ((ChainId(it.open_chain_id), asked.follower), predecessor)
        });
        Ok(found.collect())
    }
}

impl ReceiptTables {
    /// The last open entry of each of these chains that has one. The subquery takes one step in the index, where
    /// a join could lead a planner through every open entry. It can give only one value, so that is a joined text.
    fn last_links(&self, chains: &[i64]) -> Query<Option<(ChainId, Link)>> {
        let t = &self.entries;
        // MySQL sorts the whole chain unless the order names both columns of the index.
        let last = sql!(
            "(SELECT concat(e.id, ' ', e.row_stamp, ' ', e.chain_position, ' ', e.message_id) FROM {t} e {by_chain} \
             WHERE e.open_chain_id = wanted.number ORDER BY e.open_chain_id DESC, e.chain_position DESC LIMIT 1)",
            t,
            by_chain = self.by_chain
        );
        let columns = columns! { number: i64, last: String = last };
        columns.from(sql!("{chains} wanted", chains = (t.numbers)(chains))).map(|it| {
            let [id, stamp, position, message_id] = it.last.splitn(4, ' ').collect_array()?;
            let row = RowRef { id: id.parse().ok()?, inserted_at: stamp.parse().ok()? };
            Some((
                ChainId(it.number),
                Link { row, position: position.parse().ok()?, message_id: message_id.into() },
            ))
        })
    }
}

fn link() -> Query<Link> {
    let columns = columns! { chain_position: i64, message_id: String };
    row_of_entry().and(columns).map(|(row, it)| Link {
        row,
        position: it.chain_position,
        message_id: it.message_id.into(),
    })
}
