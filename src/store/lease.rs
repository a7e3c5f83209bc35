//! The one row that says who leads an outbox. Its times are on the database's clock.

use std::time::Duration;

use itertools::Itertools;
use uuid::Uuid;

use super::schema::CheckedSession;
use super::session::{Database, Priority, Query};
use super::sql::{Part, Sql, Table};
use super::{ErrorKind, OUTBOX, Result, StoreError};
use crate::domain::isolator::NO_EFFECT;
use crate::domain::row::Micros;
use crate::domain::stall::Stall;
use crate::domain::trouble::{BrokerTrouble, Trouble, Unwritable};

/// How long a standby's offer to take over stands.
const OFFER_LIFETIME: Duration = Duration::from_secs(2);
/// A renewal can commit between a statement's start and its snapshot. One that is further in the
/// future was made before the clock went back, and says nothing about its holder.
const MAX_RENEWAL_LEAD: Micros = 1_000_000;

/// A suspension ends by itself after this long, in case the process that asked for it has died.
pub const SUSPENSION: Duration = Duration::from_secs(10);

const MAX_CAUSE_CHARS: usize = 1000;

/// One instance's time as leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub epoch: i64,
    pub holder: String,
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub outbox_id: Uuid,
    pub term: Term,
    /// Its times say that the holder is at work.
    pub is_live: bool,
    pub has_expired: bool,
    pub expires_at: Micros,
    pub report: Report,
    pub renewed_at: Micros,
    /// The time since then, or by how much the clock has gone back.
    pub unrenewed: Duration,
    /// Changes whenever the leader should let go of the rows that it has read and not published.
    pub recalled_at: Option<Micros>,
    pub offer: Option<Offer>,
    pub paused: bool,
    /// The redirect that has suspended publishing, if one has.
    pub suspended_by: Option<i64>,
    /// Changes when an operator has changed what is to be sent again. Until the outbox first has receivers or
    /// such a replay it is `None`, and nothing reads their tables, so nobody needs a grant on them.
    pub owed_changed_at: Option<Micros>,
}

impl Lease {
    pub fn allows_publishing(&self) -> bool {
        !self.paused && self.suspended_by.is_none()
    }
}

/// What the holder says of itself at each renewal, for the other instances and for operators.
#[derive(Clone, Debug)]
pub struct Report {
    pub has_broker: bool,
    pub broker_trouble: Option<BrokerTrouble>,
    pub is_blocked: bool,
    /// How many outboxes it leads.
    pub load: i64,
    /// Its count of this outbox's deliveries.
    pub delivered: i64,
    pub trouble: Trouble,
    /// Why it cannot read receipts or make repairs.
    pub receipt_trouble: Option<String>,
    /// Its routes have receivers. This is only written.
    pub has_receivers: bool,
}

/// A standby that has a broker connection wants to take over.
#[derive(Clone, Debug)]
pub struct Offer {
    pub by: String,
    pub load: i64,
}

impl Term {
    /// The holder counts too, since restoring a backup can repeat an epoch.
    fn matches(&self, t: &Table) -> Sql {
        let stored = t.exact.of("holder");
        let own = t.exact.of(t.text(&self.holder));
        sql!("epoch = {epoch} AND {stored} = {own}", epoch = self.epoch, stored, own)
    }

    /// For a statement on the outbox.
    pub(super) fn is_current(&self, outbox: &Table) -> Sql {
        holds(outbox, self.matches(outbox))
    }
}

/// For a statement on the outbox.
pub(super) fn is_publishing(outbox: &Table) -> Sql {
    holds(
        outbox,
        sql!(
            "expires_at > {now} AND renewed_at < {now} + {MAX_RENEWAL_LEAD} AND l.paused = 0 AND holder_has_broker = 1 AND NOT {is_suspended}",
            now = outbox.now_micros,
            MAX_RENEWAL_LEAD,
            is_suspended = is_suspended(outbox)
        ),
    )
}

/// A suspension that would last longer was made before the clock went back.
fn is_suspended(t: &Table) -> Sql {
    sql!(
        "(COALESCE(suspended_until, 0) BETWEEN {now} AND {now} + 2 * {lasts})",
        now = t.now_micros,
        lasts = SUSPENSION.as_micros()
    )
}

/// Fails unless this user may change the lease.
pub(super) fn change_nothing(outbox: &Table) -> Sql {
    outbox.fill("UPDATE {lease} SET epoch = epoch WHERE id IS NULL")
}

fn holds(outbox: &Table, condition: Sql) -> Sql {
    sql!(
        "(SELECT COUNT(*) FROM {lease} l WHERE l.id = 1 AND {condition}) = 1",
        lease = outbox.sibling("lease"),
        condition
    )
}

/// Reads and changes an outbox's lease. Each change gives the lease as it then is.
pub struct Leases {
    session: CheckedSession,
    table: Table,
}

impl Leases {
    pub fn new(database: &Database) -> Self {
        let session = CheckedSession::new(database, Priority::Side, &OUTBOX);
        Self { table: session.unchecked.table.sibling("lease"), session }
    }

    /// Starts a new term, unless another holder has renewed the lease since it was read.
    pub async fn acquire(
        &self,
        Lease { term: previous, expires_at, .. }: &Lease,
        holder: &str,
        lasts: Duration,
        report: &Report,
    ) -> Result<Lease> {
        let t = &self.table;
        let extension = self.extension(lasts, report);
        let assignments = sql!(
            "epoch = epoch + 1, offered_at = 0, holder = {holder}, {extension}",
            holder = t.text(holder),
            extension
        );
        let has_run_out = (previous.holder != holder).then(|| {
            sql!(
                "(expires_at <= {now} OR expires_at = {expires_at})",
                now = t.now_micros,
                expires_at
            )
        });
        let condition = Sql::join([previous.matches(t)].into_iter().chain(has_run_out), " AND ");
        self.unless_unchanged(previous, self.change(assignments, condition).await?)
    }

    pub async fn renew(&self, term: &Term, lasts: Duration, report: &Report) -> Result<Lease> {
        let extension = self.extension(lasts, report);
        self.unless_unchanged(term, self.change(extension, term.matches(&self.table)).await?)
    }

    fn unless_unchanged(&self, term: &Term, lease: Lease) -> Result<Lease> {
        let cause = || format!("in table {}, {NO_EFFECT}", self.table.name);
        let is_changed = lease.term != *term || lease.is_live;
        is_changed
            .then_some(lease)
            .ok_or_else(|| StoreError::setup(cause(), "let this user change it"))
    }

    /// Asks the leader to read its unpublished rows again.
    pub async fn recall(&self) -> Result<Lease> {
        self.change(sql!("recalled_at = {now}", now = self.table.now_micros), "1 = 1").await
    }

    /// Has the leader look at the tables of receipts and replays, and retention respect them.
    pub async fn announce_owed(&self) -> Result<Lease> {
        let t = &self.table;
        let change = sql!(
            "owed_changed_at = {greatest}({now}, COALESCE(owed_changed_at, 0) + 1)",
            greatest = t.greatest,
            now = t.now_micros
        );
        self.change(change, "1 = 1").await
    }

    pub async fn release(&self, term: &Term) -> Result<Lease> {
        self.change("expires_at = 0", term.matches(&self.table)).await
    }

    pub async fn offer(
        &self,
        Lease { term, .. }: &Lease,
        Offer { by, load }: Offer,
    ) -> Result<Lease> {
        let now = &self.table.now_micros;
        let by = self.table.text(by);
        let offer =
            sql!("offered_at = {now}, offered_by = {by}, offered_load = {load}", now, by, load);
        self.change(offer, term.matches(&self.table)).await
    }

    pub async fn set_paused(&self, paused: bool) -> Result<Lease> {
        self.change(if paused { "paused = 1" } else { "paused = 0" }, "1 = 1").await
    }

    /// Begins or extends a suspension of publishing, unless someone else has one.
    pub async fn suspend(&self, by: i64) -> Result<Lease> {
        let t = &self.table;
        let assignments = sql!(
            "suspended_by = {by}, suspended_until = {now} + {lasts}",
            by,
            now = t.now_micros,
            lasts = SUSPENSION.as_micros()
        );
        let is_free =
            sql!("(suspended_by = {by} OR NOT {is_suspended})", by, is_suspended = is_suspended(t));
        self.change(assignments, is_free).await
    }

    pub async fn end_suspension(&self, by: i64) -> Result<Lease> {
        self.change("suspended_by = NULL, suspended_until = NULL", sql!("suspended_by = {by}", by))
            .await
    }

    async fn change(&self, assignments: impl Part, condition: impl Part) -> Result<Lease> {
        let table = &self.table;
        self.read_after(sql!(
            "UPDATE {table} SET {assignments} WHERE id = 1 AND {condition}; ",
            table,
            assignments,
            condition
        ))
        .await
    }

    pub async fn read(&self) -> Result<Lease> {
        self.read_after(Sql::default()).await
    }

    async fn read_after(&self, update: Sql) -> Result<Lease> {
        let table = &self.table;
        let now = &self.table.now_micros;
        let columns = columns! {
            outbox_id: String, epoch: i64, holder: String, paused: bool, renewed_at: i64, expires_at: i64,
            holder_has_broker: bool, holder_is_blocked: bool, holder_load: i64, holder_delivered: i64,
            offered_by: String, offered_load: i64, has_offer: bool = self.has_offer(), recalled_at: Option<i64>, now: i64 = now,
            broker_cause: Option<String>, broker_refused: bool, suspended_by: Option<i64>, is_suspended: bool = is_suspended(table),
            owed_changed_at: Option<i64>, receipt_cause: Option<String>,
        };
        let query = columns.and(trouble_columns()).within(|columns| {
            sql!("{update}SELECT {columns} FROM {table} WHERE id = 1", update, columns, table)
        });
        let broken = |problem, remedy| {
            StoreError::new(ErrorKind::Setup, format!("table {} {problem}", table.name))
                .with_remedy(remedy)
        };
        let (row, trouble) = self
            .session
            .query(query)
            .await?
            .pop()
            .ok_or_else(|| broken("is empty", "run `outbox-relay migrate`"))?;
        Ok(Lease {
            outbox_id: row
                .outbox_id
                .parse()
                .map_err(|_| broken("has no UUID in outbox_id", "restore it"))?,
            term: Term { epoch: row.epoch, holder: row.holder },
            is_live: row.expires_at > row.now && row.renewed_at < row.now + MAX_RENEWAL_LEAD,
            has_expired: row.expires_at <= row.now,
            expires_at: row.expires_at,
            report: Report {
                has_broker: row.holder_has_broker,
                broker_trouble: (row.broker_cause)
                    .map(|cause| BrokerTrouble { cause, is_refusal: row.broker_refused }),
                is_blocked: row.holder_is_blocked,
                load: row.holder_load,
                delivered: row.holder_delivered,
                trouble,
                receipt_trouble: row.receipt_cause,
                has_receivers: false,
            },
            owed_changed_at: row.owed_changed_at,
            renewed_at: row.renewed_at,
            unrenewed: Duration::from_micros(row.now.abs_diff(row.renewed_at)),
            recalled_at: row.recalled_at,
            offer: row.has_offer.then_some(Offer { by: row.offered_by, load: row.offered_load }),
            paused: row.paused,
            suspended_by: row.suspended_by.filter(|_| row.is_suspended),
        })
    }

    fn has_offer(&self) -> Sql {
        sql!(
            "offered_at BETWEEN {now} - {lifetime} AND {now} + {lifetime}",
            now = self.table.now_micros,
            lifetime = OFFER_LIFETIME.as_micros()
        )
    }

    fn extension(&self, lasts: Duration, report: &Report) -> Sql {
        sql!(
            "renewed_at = {now}, expires_at = {now} + {lasts}, holder_has_broker = {has_broker}, holder_is_blocked = {is_blocked}, \
             holder_load = {load}, holder_delivered = {delivered}, {trouble}{receipts}",
            receipts = if report.has_receivers {
                ", owed_changed_at = COALESCE(owed_changed_at, 0)"
            } else {
                ""
            },
            now = self.table.now_micros,
            lasts = lasts.as_micros(),
            has_broker = i64::from(report.has_broker),
            is_blocked = i64::from(report.is_blocked),
            load = report.load,
            delivered = report.delivered,
            trouble = trouble_assignments(&self.table, report),
        )
    }
}

fn trouble_assignments(t: &Table, report: &Report) -> Sql {
    let Report { trouble, broker_trouble, receipt_trouble, .. } = report;
    let null = || Sql::of("NULL");
    let number = |value: Option<u64>| value.map_or_else(null, Sql::of);
    let text = |value: Option<String>| value.map_or_else(null, |it| t.text(storable(&it)));
    let stall = trouble.stall.as_ref();
    let unwritable = trouble.unwritable.as_ref();
    let broker = broker_trouble.as_ref();
    let assignments = [
        ("broker_cause", text(broker.map(|it| it.cause.clone()))),
        ("broker_refused", number(broker.map(|it| it.is_refusal.into()))),
        ("receipt_cause", text(receipt_trouble.clone())),
        ("stall_stage", text(stall.map(|it| it.stage.to_string()))),
        ("stall_cause", text(stall.map(|it| it.cause.clone()))),
        ("stall_seconds", number(stall.map(|it| it.seconds))),
        ("wants_takeover", number(Some(trouble.wants_takeover.into()))),
        ("unwritable_rows", number(unwritable.map(|it| it.rows as u64))),
        ("unwritable_ids", text(unwritable.map(|it| it.ids.iter().join(",")))),
        ("unwritable_cause", text(unwritable.map(|it| it.cause.clone()))),
        ("topology_gap_from", number(trouble.topology_gap.map(|(from, _)| from))),
        ("topology_gap_until", number(trouble.topology_gap.map(|(_, until)| until))),
    ];
    Sql::join(assignments.map(|(column, value)| sql!("{column} = {value}", column, value)), ", ")
}

fn trouble_columns() -> Query<Trouble> {
    let columns = columns! {
        stall_stage: String,
        stall_cause: String,
        stall_seconds: Option<u64>,
        wants_takeover: bool,
        unwritable_rows: Option<u64>,
        unwritable_ids: String,
        unwritable_cause: String,
        topology_gap_from: Option<u64>,
        topology_gap_until: Option<u64>,
    };
    columns.map(|row| Trouble {
        stall: (row.stall_stage.parse().ok().zip(row.stall_seconds))
            .map(|(stage, seconds)| Stall { stage, cause: row.stall_cause, seconds }),
        wants_takeover: row.wants_takeover,
        unwritable: row.unwritable_rows.map(|rows| Unwritable {
            rows: rows as usize,
            ids: row.unwritable_ids.split(',').filter_map(|id| id.parse().ok()).collect(),
            cause: row.unwritable_cause,
        }),
        topology_gap: row.topology_gap_from.zip(row.topology_gap_until),
    })
}

/// Printable ASCII, which a database of any encoding takes. A renewal must not fail for the text of a cause.
pub(super) fn storable(text: &str) -> String {
    let spell = |c: char| match c {
        ' '..='~' => c.to_string(),
        _ => c.escape_unicode().to_string(),
    };
    text.chars().take(MAX_CAUSE_CHARS).map(spell).collect()
}
