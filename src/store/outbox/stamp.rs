//! Gives an `inserted_at` to rows that have none. A derived message id depends on it, so it must survive a crash.

use super::OutboxTable;
use super::layout::STAMPED_AT_FIRST_READ;
use super::update::Bookkeeping;
use crate::domain::partition_hint::PartitionHint;
use crate::domain::trouble::Unwritable;
use crate::store::Result;

impl OutboxTable {
    /// Gives the rows that are locked, or refuse the write.
    pub(super) async fn stamp(
        &self,
        ids: &[i64],
        hint: PartitionHint,
    ) -> Result<Option<Unwritable>> {
        let t = &self.table;
        let assignments = outbox_sql!(
            t,
            "inserted_at = {now}, late_stamp = COALESCE(late_stamp, {STAMPED_AT_FIRST_READ})",
            STAMPED_AT_FIRST_READ
        );
        let has_none = outbox_sql!(t, "{stamp} = 0");
        let stamping = Bookkeeping::new(self, assignments, has_none, hint).durable();
        Ok(stamping.update_all(ids.iter().copied().collect()).await?.left_out)
    }
}
