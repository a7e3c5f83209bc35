//! Tells a repeat from a different message that has the same id.
//!
//! An inbox's unique index is on the id, the queue and a *slot*. The first message with an id takes
//! the first slot. A different one is an *id clash*, and takes a slot that its content picks, so that
//! its own repeats are found by one lookup, however many messages share the id.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::received::Received;

pub type Slot = i64;
pub const FIRST_SLOT: Slot = 0;
/// So many different messages with one id can have the same hash.
const SLOTS_PER_HASH: Slot = 8;

/// What becomes of a different message under a known id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum IdClash {
    #[default]
    Dead,
    Process,
    Drop,
}

/// A stored row with a message's id, compared with that message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occupant {
    Same,
    Different,
    /// It keeps the place of this very message, which went to the dead-letter queue.
    Placeholder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    New,
    FillsPlaceholder,
    Clash(Slot),
    DroppedClash,
    Repeat,
    /// Every slot of its hash is taken, which is all but impossible.
    NoSlot,
}

impl Placement {
    pub fn is_stored(self) -> bool {
        matches!(self, Self::New | Self::FillsPlaceholder | Self::Clash(_))
    }

    pub fn is_clash(self) -> bool {
        matches!(self, Self::Clash(_) | Self::DroppedClash)
    }
}

/// Negative, and within 32 bits. Stored rows have these, so the formula must never change.
pub fn clash_slots(message: &Received) -> RangeInclusive<Slot> {
    let lowest = -SLOTS_PER_HASH * (1 + (message.fingerprint().as_u128() % (1 << 27)) as Slot);
    lowest..=lowest + SLOTS_PER_HASH - 1
}

/// Places a batch, in order. `stored` has what the table holds in each message's first slot and
/// clash slots, by the message's place in the batch.
pub fn place(
    messages: &[Received],
    stored: &HashMap<(usize, Slot), Occupant>,
    policy: IdClash,
) -> Vec<Placement> {
    let mut of_batch: HashMap<(&str, Slot), &Received> = HashMap::new();
    let mut placements = Vec::new();
    for (n, message) in messages.iter().enumerate() {
        let Some(id) = message.message_id else {
            placements.push(Placement::New);
            continue;
        };
        let occupant = |slot| match of_batch.get(&(id, slot)) {
            Some(earlier) if earlier.is_same_as(message) => Some(Occupant::Same),
            Some(_) => Some(Occupant::Different),
            None => stored.get(&(n, slot)).copied(),
        };
        let placement = match occupant(FIRST_SLOT) {
            Some(Occupant::Same) => Placement::Repeat,
            // Hashing is spared where no id of the batch is known.
            None if stored.is_empty() => Placement::New,
            // Retention may have deleted the first row, and not yet the clash.
            _ if clash_slots(message).any(|it| occupant(it) == Some(Occupant::Same)) => {
                Placement::Repeat
            }
            None => Placement::New,
            Some(Occupant::Placeholder) => Placement::FillsPlaceholder,
            Some(Occupant::Different) if policy == IdClash::Drop => Placement::DroppedClash,
            Some(Occupant::Different) => {
                let free = clash_slots(message).find(|slot| occupant(*slot).is_none());
                free.map_or(Placement::NoSlot, Placement::Clash)
            }
        };
        match placement {
            Placement::New | Placement::FillsPlaceholder => {
                of_batch.insert((id, FIRST_SLOT), message)
            }
            Placement::Clash(slot) => of_batch.insert((id, slot), message),
            _ => None,
        };
        placements.push(placement);
    }
    placements
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::domain::received::Body;

    fn message<'a>(id: &'a str, routing_key: &'a str, body: &'a str) -> Received<'a> {
        Received {
            routing_key,
            message_id: Some(id),
            body: Body::Text(body),
            ..Received::default()
        }
    }

    #[test]
    fn the_slots_of_a_message_are_fixed() {
        assert_eq!(clash_slots(&message("1", "paid", "{}")), -190_414_504..=-190_414_497);
    }

    #[test]
    fn a_clash_passes_over_a_slot_that_another_message_has() {
        let clash = message("1", "", "refunded");
        let lowest = *clash_slots(&clash).start();
        let stored = [FIRST_SLOT, lowest].map(|slot| ((0, slot), Occupant::Different)).into();
        assert_eq!(place(&[clash], &stored, IdClash::Dead), [Placement::Clash(lowest + 1)]);
    }

    #[test]
    fn each_distinct_message_is_stored_once_however_the_batches_fall() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut word = || random.choice(["a", "b", "c"]).unwrap();
            let sent = (0..40).map(|_| (word(), word(), word())).collect_vec();
            let messages = sent.iter().map(|it| message(it.0, it.1, it.2)).collect_vec();
            let mut table: Vec<(Slot, &Received)> = Vec::new();
            for batch in messages.chunks(random.usize(1..10)) {
                let mut stored = HashMap::new();
                for ((n, new), (slot, old)) in batch.iter().enumerate().cartesian_product(&table) {
                    if old.message_id == new.message_id {
                        let is_same = old.is_same_as(new);
                        stored.insert(
                            (n, *slot),
                            if is_same { Occupant::Same } else { Occupant::Different },
                        );
                    }
                }
                for (message, placement) in
                    batch.iter().zip(place(batch, &stored, IdClash::Process))
                {
                    match placement {
                        Placement::New => table.push((FIRST_SLOT, message)),
                        Placement::Clash(slot) => table.push((slot, message)),
                        other => assert_eq!(other, Placement::Repeat),
                    }
                }
            }
            assert!(table.iter().map(|(slot, it)| (it.message_id, slot)).all_unique());
            let kept = table
                .iter()
                .map(|(_, it)| (it.message_id.unwrap(), it.routing_key, it.body.bytes()));
            assert!(kept.eq(sent.iter().unique().map(|it| (it.0, it.1, it.2.as_bytes()))));
        }
    }
}
