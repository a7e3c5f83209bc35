//! Urgent rows beside a backlog, with reads only and no faults.

use std::time::{Duration, Instant};

use super::relay::{READS, builder};
use super::table::{Place, Row, Table};
use crate::domain::message::Outcome;
use crate::domain::message::routes::Unroutable;
use crate::domain::retry::RetryPolicy;
use crate::domain::window::{Limits, Pacer, Read, Window};

const SECOND: Duration = Duration::from_secs(1);
const URGENT: u8 = 0;
const BULK: u8 = 2;

/// Delivers all that it has read after each read, and gives the ids in that order.
fn relay(table: &mut Table, reads: usize, mut after_each: impl FnMut(&mut Table)) -> Vec<i64> {
    let mut now = Instant::now();
    let mut sent = Vec::new();
    let retry = RetryPolicy { initial: SECOND, max: SECOND, max_attempts: 0 };
    let mut pacer = Pacer::new(READS, builder(retry, Unroutable::Retry, true), now);
    let mut window = Window::new(Limits::new(100, SECOND), retry);
    for _ in 0..reads {
        let read = pacer.next_read(&mut window, true, now).unwrap();
        let end = table.read(&read);
        // Each list or page is slow enough for a look to follow it.
        let took = if matches!(read, Read::Look(_)) { Duration::ZERO } else { SECOND };
        pacer.read_ended(read, end, Duration::ZERO, &mut window, now);
        now += took;
        while let Some(id) = window.next_publish(now).map(|it| it.message.row_id) {
            window.answered(&[(id, Outcome::Delivered)], now, drop);
            table.row(id).unwrap().copies += 1;
            sent.push(id);
        }
        if window.unwritten() > 0 {
            let batch = window.take_batch(100);
            let end = table.commit(&batch);
            window.write_ended(batch, end, now);
        }
        after_each(table);
    }
    sent
}

fn row(destination: u8, body_size: u64) -> Row {
    Row { destination, body_size, ..Row::default() }
}

#[test]
fn an_urgent_row_that_is_reset_does_not_pass_the_backlog_again() {
    let mut table = Table::default();
    (0..200).for_each(|_| table.insert(row(BULK, 50)));
    table.insert(row(URGENT, 50));
    let sent = relay(&mut table, 100, |table| table.rows[200].place = Place::Ready);
    assert!(sent.len() > 5 * READS.list_rows && !sent.contains(&199), "{sent:?}");
    assert_eq!(sent.iter().filter(|id| **id == 200).count(), 1);
}

#[test]
fn a_stream_of_urgent_rows_does_not_starve_a_large_one() {
    let mut table = Table::default();
    table.insert(row(BULK, 700));
    (0..20).for_each(|_| table.insert(row(BULK, 50)));
    let sent = relay(&mut table, 8, |table| table.insert(row(URGENT, 50)));
    assert!(sent.contains(&0), "{sent:?}");
}
