//! Checks that an outbox's ids rise with its inserts, and keeps each key's order where they do not.
//! `domain/insert_order.rs` decides.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::OutboxTable;
use super::list::Ready;
use super::states::states;
use crate::config::Dialect;
use crate::domain::insert_order::{Evidence, InsertOrder, KeyedRow, is_a_block_below};
use crate::domain::row::{ListRequest, Listing, Micros, RowRef};
use crate::store::Result;
use crate::store::schema::counters;
use crate::store::sequence::Sequence;
use crate::store::states::RowSet;

/// How soon a change to the table's sequence is noticed, while keyed rows flow.
const FACTS_LIFETIME: Duration = Duration::from_secs(2);
/// MySQL stamps a row with the start of the outermost statement, which by default waits 50 s for a lock.
const MYSQL_STAMP_LEAD: Micros = 60_000_000;
/// In place of a limit. Every database takes twice this.
const ALL_ROWS: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Memory {
    pub insert_order: InsertOrder,
    facts: Option<Facts>,
}

#[derive(Clone, Copy)]
struct Facts {
    is_counter_suspect: bool,
    asked_at: Instant,
    /// The database's time in its answer.
    clock: Micros,
}

impl Facts {
    /// It errs toward later, so that no new row's stamp seems to be in the future.
    fn clock_now(&self) -> Micros {
        self.clock + (self.asked_at.elapsed() + Duration::from_millis(1)).as_micros() as Micros
    }
}

impl OutboxTable {
    /// Takes a list that has keyed rows, and leaves out those that would pass an earlier one of their key.
    pub(super) async fn keep_insert_order(
        &self,
        mut rows: Vec<Ready>,
        request: &ListRequest,
        listing: &mut Listing,
    ) -> Result<Vec<Ready>> {
        let memory = &mut *self.id_order.lock().await;
        let facts = match memory.facts.filter(|it| it.asked_at.elapsed() < FACTS_LIFETIME) {
            Some(facts) => facts,
            None => *memory.facts.insert(self.id_facts().await?),
        };
        let is_full = rows.len() == request.limit;
        let evidence = self.evidence(&rows, is_full, facts).await?;
        if !memory.insert_order.doubts_ids(evidence, facts.clock_now(), Instant::now()) {
            return Ok(rows);
        }
        let keyed = rows.iter().filter(|row| row.is_keyed).map(|row| row.listed).collect_vec();
        let has_every_row = !is_full && keyed.iter().all(|it| it.first_parked.is_none());
        if has_every_row && keyed.is_sorted_by_key(|it| it.row.inserted_at) {
            return Ok(rows);
        }
        // The rows whose turn it is can be anywhere.
        if is_full {
            rows = self.ready_rows(&ListRequest { limit: ALL_ROWS, ..request.clone() }).await?.0;
        }
        let live = self.live_keyed_rows().await?;
        let out_of_turn = memory.insert_order.out_of_turn(live, facts.clock_now());
        listing.out_of_turn =
            rows.extract_if(.., |row| out_of_turn.contains(&row.listed.row.id)).count();
        rows.truncate(request.limit);
        if is_full {
            listing.seen = rows.len();
        }
        Ok(rows)
    }

    async fn evidence(&self, rows: &[Ready], is_full: bool, facts: Facts) -> Result<Evidence> {
        let t = &self.table;
        let mut evidence = Evidence {
            is_counter_suspect: facts.is_counter_suspect,
            stamp_lead: if t.dialect == Dialect::Mysql { MYSQL_STAMP_LEAD } else { 0 },
            ..Evidence::default()
        };
        if facts.is_counter_suspect {
            return Ok(evidence);
        }
        evidence.listed = rows.iter().map(|it| it.listed.row).collect();
        let far_above = |it: &Ready| {
            it.listed.first_parked.filter(|id| is_a_block_below(it.listed.row.id, *id))
        };
        let ids = rows.iter().filter_map(far_above).sorted().dedup().collect_vec();
        if !ids.is_empty() {
            let parked = t.identity().from(outbox_sql!(
                t,
                "{table} r {by_id} WHERE {ids}",
                ids = t.ids(ids)
            ));
            let parked: HashMap<i64, RowRef> =
                self.query(parked).await?.into_iter().map(|row| (row.id, row)).collect();
            let pair = |it: &Ready| Some((it.listed.row, *parked.get(&it.listed.first_parked?)?));
            evidence.below_parked = rows.iter().filter_map(pair).collect();
        }
        if is_full {
            let highest = t.identity().and(columns! { is_live: bool = t.is_live });
            let highest = highest.from(outbox_sql!(
                t,
                "{table} r {by_id} WHERE id IS NOT NULL ORDER BY r.id DESC LIMIT 1"
            ));
            evidence.highest =
                self.query(highest).await?.pop().filter(|(_, it)| it.is_live).map(|(row, _)| row);
        }
        Ok(evidence)
    }

    /// What the catalogue has against the ids, with the remedy.
    pub(in crate::store) async fn id_disorder(&self) -> Result<Option<(String, String)>> {
        let session = &self.session.unchecked;
        let sequence = Sequence::of_ids(session).await?;
        if let Some(disorder) = sequence.and_then(|it| it.disorder()) {
            return Ok(Some(disorder));
        }
        let is_counted =
            counters(session, &self.table).await?.iter().any(|it| it.eq_ignore_ascii_case("id"));
        Ok((!is_counted).then(|| {
            let remedy =
                "make it an identity or auto-increment column, and leave it out of inserts";
            ("the database does not fill the column id".into(), remedy.into())
        }))
    }

    async fn id_facts(&self) -> Result<Facts> {
        let is_counter_suspect = self.id_disorder().await?.is_some();
        let asked_at = Instant::now();
        Ok(Facts { is_counter_suspect, asked_at, clock: self.session.ago(Duration::ZERO).await? })
    }

    /// Ready and parked ones alike.
    pub(in crate::store) async fn live_keyed_rows(&self) -> Result<Vec<KeyedRow>> {
        let t = &self.table;
        let hasher = RandomState::new();
        let key = columns! { key_bytes: Vec<u8> = t.stored_bytes.of("ordering_key") };
        let rows = t
            .identity()
            .and(key)
            .map(move |(row, it)| KeyedRow { row, key_hash: hasher.hash_one(it.key_bytes) });
        self.query(states(t, false).select(rows, RowSet::Live, "octet_length(ordering_key) > 0"))
            .await
    }
}
