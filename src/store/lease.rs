//! The one row that says who leads an outbox. Its times are on the database's clock.

use std::time::Duration;

use uuid::Uuid;

use super::sql::{Sql, indicator};
use super::{Fault, Result, Store, StoreError};
use crate::domain::row::Micros;

/// How long a standby's offer to take over stands.
const OFFER_LIFETIME: Duration = Duration::from_secs(2);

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
    pub is_live: bool,
    pub report: Report,
    pub renewed_at: Micros,
    pub offer: Option<Offer>,
    pub paused: bool,
}

/// What the holder says of itself at each renewal, for the other instances and for operators.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub has_broker: bool,
    pub is_blocked: bool,
    /// How many outboxes it leads.
    pub load: i64,
    /// Its count of this outbox's deliveries.
    pub delivered: i64,
}

/// A standby that has a broker connection wants to take over.
#[derive(Clone, Debug)]
pub struct Offer {
    pub by: String,
    pub load: i64,
}

impl Term {
    /// The holder counts too, since restoring a backup can repeat an epoch.
    fn matches(&self, sql: &Sql) -> String {
        format!(
            "epoch = {} AND {} = {}",
            self.epoch,
            sql.exact("holder"),
            sql.exact(&sql.text_literal(&self.holder))
        )
    }

    pub(super) fn is_current(&self, sql: &Sql) -> String {
        format!(
            "(SELECT COUNT(*) FROM {} l WHERE l.id = 1 AND {}) = 1",
            sql.lease,
            self.matches(sql)
        )
    }
}

impl Store {
    pub async fn lease(&mut self) -> Result<Lease> {
        self.change_lease(|_| None).await
    }

    /// Starts a new term after `previous`, if that has run out or was this holder's own.
    pub async fn acquire(
        &mut self,
        previous: &Term,
        holder: &str,
        lasts: Duration,
        report: Report,
    ) -> Result<Lease> {
        self.change_lease(|sql| {
            let assignments = format!(
                "epoch = epoch + 1, offered_at = 0, holder = {}, {}",
                sql.text_literal(holder),
                extension(sql, lasts, report)
            );
            let expired = if previous.holder == holder {
                String::new()
            } else {
                format!(" AND expires_at <= {}", sql.now_micros())
            };
            Some((assignments, previous.matches(sql) + &expired))
        })
        .await
    }

    pub async fn renew(&mut self, term: &Term, lasts: Duration, report: Report) -> Result<Lease> {
        self.change_lease(|sql| Some((extension(sql, lasts, report), term.matches(sql)))).await
    }

    pub async fn release(&mut self, term: &Term) -> Result<Lease> {
        self.change_lease(|sql| Some(("expires_at = 0".to_owned(), term.matches(sql)))).await
    }

    pub async fn offer_to_lead(
        &mut self,
        current: &Term,
        Offer { by, load }: Offer,
    ) -> Result<Lease> {
        self.change_lease(|sql| {
            let (now, by) = (sql.now_micros(), sql.text_literal(by));
            Some((
                format!("offered_at = {now}, offered_by = {by}, offered_load = {load}"),
                current.matches(sql),
            ))
        })
        .await
    }

    pub async fn set_paused(&mut self, paused: bool) -> Result<Lease> {
        self.change_lease(|_| Some((format!("paused = {}", u8::from(paused)), "1 = 1".to_owned())))
            .await
    }

    /// Makes the assignments if the condition holds, and reads the lease either way.
    async fn change_lease(
        &mut self,
        change: impl FnOnce(&Sql) -> Option<(String, String)>,
    ) -> Result<Lease> {
        let rows = self
            .query(|sql| {
                let (lease, now) = (&sql.lease, sql.now_micros());
                let update = change(sql).map(|(assignments, condition)| format!("UPDATE {lease} SET {assignments} WHERE id = 1 AND {condition}; "));
                format!(
                    "{}SELECT outbox_id, epoch, holder, {}, holder_has_broker, {}, paused, \
                     holder_is_blocked, holder_load, holder_delivered, renewed_at, offered_by, offered_load FROM {lease} WHERE id = 1",
                    update.unwrap_or_default(),
                    indicator(&format!("expires_at > {now}")),
                    indicator(&format!("offered_at > {now} - {}", OFFER_LIFETIME.as_micros())),
                )
            })
            .await?;
        let broken = |problem| {
            StoreError::new(
                Fault::Setup,
                format!("table {} {problem}", self.session.settings.table.sibling("lease")),
            )
        };
        let row = rows.first().ok_or_else(|| broken("is empty; run `outbox-relay migrate`"))?;
        Ok(Lease {
            outbox_id: row
                .text(0)
                .parse()
                .map_err(|_| broken("has no UUID in outbox_id; restore it"))?,
            term: Term { epoch: row.int(1), holder: row.text(2) },
            is_live: row.flag(3),
            report: Report {
                has_broker: row.flag(4),
                is_blocked: row.flag(7),
                load: row.int(8),
                delivered: row.int(9),
            },
            renewed_at: row.int(10),
            offer: row.flag(5).then(|| Offer { by: row.text(11), load: row.int(12) }),
            paused: row.flag(6),
        })
    }

    /// Fails unless this user may do what a relay does. Changes nothing.
    pub async fn check_access(&mut self, deletes: bool) -> Result<()> {
        let statements = |sql: &Sql| {
            let lease = format!("UPDATE {} SET epoch = epoch WHERE id IS NULL", sql.lease);
            let delete =
                deletes.then(|| format!("DELETE FROM {} WHERE id IS NULL AND 1 = 0", sql.table));
            let update = sql.update("wake_at = wake_at, ack = ack", "id IS NULL");
            itertools::join([update, lease].into_iter().chain(delete), "; ")
        };
        self.query(statements).await.map(drop)
    }
}

fn extension(
    sql: &Sql,
    lasts: Duration,
    Report { has_broker, is_blocked, load, delivered }: Report,
) -> String {
    let (now, lasts) = (sql.now_micros(), lasts.as_micros());
    format!(
        "renewed_at = {now}, expires_at = {now} + {lasts}, holder_has_broker = {}, holder_is_blocked = {}, \
         holder_load = {load}, holder_delivered = {delivered}",
        u8::from(has_broker),
        u8::from(is_blocked),
    )
}
