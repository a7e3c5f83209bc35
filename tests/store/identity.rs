//! A row's identity is its id together with its stamp.

use testkit::{Flavor, Rig, on_databases};

use super::{batch, migrated};
use crate::config::OnConfirm;
use crate::domain::change::Change;
use crate::domain::row::ListRequest;
use crate::store::{ReadyRows, Settler, Term, WriteOptions};

on_databases!(a_result_is_written_only_to_the_row_that_was_read);

/// MySQL spells the rows' identities in one way if their ids are close together, and in another if not.
async fn a_result_is_written_only_to_the_row_that_was_read(flavor: Flavor) {
    for id in ["n", "n * 1000"] {
        let rig = Rig::unmigrated(flavor).await;
        let database = &migrated(&rig).await;
        let stamp = flavor.pick(
            "to_timestamp(999999990 + n)",
            "FROM_UNIXTIME(999999990 + n)",
            "datetime(999999990 + n, 'unixepoch')",
        );
        rig.generate(20, "id, inserted_at", &format!("1 + {id}, {stamp}")).await;
        let request = ListRequest { limit: 100, ..ListRequest::default() };
        let mut rows = ReadyRows::new(database).list(&request).await.unwrap().rows;
        // One row is not among the results, and another has been given the id of one that is.
        let left_out = rows.remove(5).row.id;
        rows[12].row.inserted_at += 1;
        let options = WriteOptions {
            term: Term { epoch: 0, holder: String::new() },
            on_confirm: OnConfirm::Mark,
            stores_ids_of: None,
        };
        let changes = batch(rows.iter().map(|it| (it.row, Change::Delivered)).collect());
        Settler::new(database).settle(&changes, &options, &request.hint).await.unwrap().unwrap();
        let unsent = rig.column("SELECT id FROM {t} WHERE ack = 0 ORDER BY id").await;
        assert_eq!(unsent, [left_out, rows[12].row.id].map(|id| id.to_string()));
    }
}
