//! The broker loses what it has confirmed. Only receipts can make up for that.

use super::stage::Stage;
use crate::await_that;
use crate::proxy::Mode;

impl Stage {
    /// With messages queued for both receivers. It comes back with no queue, exchange or message.
    pub(super) async fn wipe_broker(&mut self) {
        for receiver in &mut self.receivers {
            receiver.fall_behind().await;
            receiver.forget_rejected();
        }
        let node = &mut self.cluster.nodes[0];
        node.kill().await;
        std::fs::remove_dir_all(node.data_folder()).unwrap();
        node.start().await;
        self.receivers.iter_mut().for_each(|it| it.go_on());
        self.await_readiness().await;
        self.cluster.save_queues().await;
    }

    /// The inboxes have the messages, so their repairs must come to nothing.
    pub(super) async fn lose_receipts(&mut self) {
        let queue = self.rig.receipt_queue().await;
        // A new consumer would be handed the receipts, so the relays are kept away until the purge.
        await_that("receipts to be lost", async || {
            self.writers.await_rows(200).await;
            self.receivers[0].fall_behind().await;
            self.set_brokers(Mode::Refuse);
            self.receivers[0].go_on();
            self.rig.broker.await_depth(&self.receivers[0].queue(), 0).await;
            let lost = self.rig.broker.purge(&queue).await;
            self.set_brokers(Mode::Pass);
            lost > 0
        })
        .await;
    }
}
