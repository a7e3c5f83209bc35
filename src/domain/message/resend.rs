//! A row's message on its way to one queue alone, for a repair or a replay.

use std::sync::Arc;

use super::builder::MessageBuilder;
use super::routes::first_match;
use super::{CC_HEADER, Destination, EXCHANGE_HEADER, Message, ROUTING_KEY_HEADER};
use crate::domain::receipts::chain::Link;
use crate::domain::receipts::wire::RESENT_HEADER;
use crate::domain::row::{Columns, RowRef};

/// A row that is to be sent again.
#[derive(Clone, Debug)]
pub struct Resend {
    pub row: RowRef,
    /// The queue has an open entry for it. It is then asked for a receipt, whatever the routes say by now.
    pub is_owed: bool,
    pub predecessor: Option<Link>,
}

impl MessageBuilder {
    /// It goes through the default exchange, and headers keep the way that the original came. The caller names its predecessor.
    pub fn resend(
        &self,
        resend: &Resend,
        columns: Columns,
        queue: &str,
    ) -> Result<Message, String> {
        let read_at = columns.read_at;
        let mut message = self.preview(resend.row, columns)?;
        let direct = Destination { exchange: String::new(), routing_key: queue.to_owned() };
        let original = std::mem::replace(&mut message.destination, Arc::new(direct));
        let route = first_match(&self.routes, &original);
        if resend.is_owed && route.is_none_or(|it| it.receivers.is_empty()) {
            self.ask_for_receipt(&mut message, resend.row, read_at);
        }
        // These two would send it to other queues as well.
        message.headers.remove("BCC");
        if let Some(keys) = message.headers.remove("CC") {
            message.headers.insert(CC_HEADER.to_owned(), keys);
        }
        message.add_header(EXCHANGE_HEADER, original.exchange.as_str().into());
        message.add_header(ROUTING_KEY_HEADER, original.routing_key.as_str().into());
        message.add_header(RESENT_HEADER, true.into());

        Ok(message)
    }
}
