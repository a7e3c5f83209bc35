//! The one row that says who leads an outbox. Its times are on the database's clock.

use std::time::Duration;

use uuid::Uuid;

use super::sql::{Sql, indicator};
use super::{Fault, Result, Store, StoreError};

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
    pub holder_has_broker: bool,
    /// A standby that has a broker connection wants to take over.
    pub has_offer: bool,
    pub paused: bool,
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
        has_broker: bool,
    ) -> Result<Lease> {
        self.change_lease(|sql| {
            let assignments = format!(
                "epoch = epoch + 1, holder = {}, {}",
                sql.text_literal(holder),
                extension(sql, lasts, has_broker)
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

    pub async fn renew(&mut self, term: &Term, lasts: Duration, has_broker: bool) -> Result<Lease> {
        self.change_lease(|sql| Some((extension(sql, lasts, has_broker), term.matches(sql)))).await
    }

    pub async fn release(&mut self, term: &Term) -> Result<Lease> {
        self.change_lease(|sql| Some(("expires_at = 0".to_owned(), term.matches(sql)))).await
    }

    pub async fn offer_to_lead(&mut self, current: &Term) -> Result<Lease> {
        self.change_lease(|sql| {
            Some((format!("offered_at = {}", sql.now_micros()), current.matches(sql)))
        })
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
                    "{}SELECT outbox_id, epoch, holder, {}, holder_has_broker, {}, paused FROM {lease} WHERE id = 1",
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
            holder_has_broker: row.flag(4),
            has_offer: row.flag(5),
            paused: row.flag(6),
        })
    }

    /// Fails unless this user may read and update the outbox. Changes nothing.
    pub async fn check_access(&mut self) -> Result<()> {
        self.query(|sql| sql.update("wake_at = wake_at, ack = ack", "id IS NULL")).await.map(drop)
    }
}

fn extension(sql: &Sql, lasts: Duration, has_broker: bool) -> String {
    format!(
        "expires_at = {} + {}, holder_has_broker = {}",
        sql.now_micros(),
        lasts.as_micros(),
        u8::from(has_broker)
    )
}
