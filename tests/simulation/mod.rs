//! Drives the relay's decisions through arbitrary interleavings of work, short faults and lasting trouble.
//!
//! Each seed picks its own limits, table, policies and mix of faults, since one mix of everything would
//! rarely let any fault run its course. `SIMULATION_SEEDS=7..8` repeats one seed, or runs more.
//! `scripts/checks/mutations` shows that it notices when a rule is taken out.

mod looks;
mod receipts;
mod relay;
mod source;
mod table;
mod world;

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;

use crate::domain::message::routes::Unroutable;
use crate::domain::message::{Outcome, Refusal, RefusalScope};
use crate::domain::retry::RetryPolicy;
use crate::domain::window::Limits;
use relay::{READS, STALL_TIMEOUT};
use table::{Flaw, Place, Row};
use world::Step::*;
use world::{ROUNDS_PER_TICK, Setup, Step, World};

const WORK: [(Step, usize); 9] = [
    (Insert, 10),
    (InsertIntoSource, 3),
    (Read, 80),
    (Publish, 40),
    (Confirm, 20),
    (Write, 70),
    (Wake, 50),
    (Take, 30),
    (Tick, 8),
];
const FAULTS: [(Step, usize); 15] = [
    (Reject, 14),
    (FailRead, 4),
    (FailTake, 2),
    (CloseChannel, 2),
    (Crash, 1),
    (InsertFlawed, 2),
    (InsertFlawedIntoSource, 3),
    (MoveRow, 3),
    (Grant, 1),
    (Discard, 2),
    (Replay, 8),
    (Truncate, 1),
    (InsertWithDeadline, 4),
    (CancelTimer, 3),
    (MoveTimer, 3),
];
/// Long enough for any stall to begin, or to end.
const STALL_ROUNDS: usize = (STALL_TIMEOUT.as_secs() as usize + 8) * ROUNDS_PER_TICK;

#[test]
fn every_row_arrives_in_order_and_trouble_holds_up_only_itself() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    let fails = |seed: &u64| std::panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed =
        Vec::from_iter((first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(10));
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn setup(random: &mut Rng) -> Setup {
    use RefusalScope::*;
    let second = Duration::from_secs(1);
    let scope = [Exchange, RoutingKey, Message, Connection].get(random.usize(..8)).copied();
    let is_slow = random.u8(..10) == 0;
    Setup {
        limits: Limits {
            max_in_flight: random.usize(1..7),
            max_waiting: random.usize(4..12),
            max_per_key: random.usize(1..5),
            max_bytes: 1000,
            max_unwritable: 20,
            write_timeout: second,
        },
        retry: RetryPolicy { initial: second, max: 4 * second, max_attempts: random.u32(..3) },
        unroutable: [Unroutable::Retry, Unroutable::Dead, Unroutable::Discard][random.usize(..3)],
        rejection: scope.map_or(Outcome::Returned("NO_ROUTE".into()), |scope| {
            Outcome::Refused(Refusal { scope, cause: "no".into() })
        }),
        is_urgent: random.bool(),
        is_partitioned: random.bool(),
        parks_move_rows: random.bool(),
        names_locks: random.u8(..4) > 0,
        // A slow table starts with a backlog of which a whole list cannot be read in time.
        list_rows: if is_slow { 80 } else { READS.list_rows },
        rows_per_timeout: is_slow.then_some(40),
        backlog: if is_slow { 60 } else { 0 },
    }
}

fn simulate(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let setup = setup(&mut random);
    let mut world = World::new(setup.clone(), random.fork());
    let mix = WORK.into_iter().chain(FAULTS.into_iter().filter(|_| random.bool()));
    let steps: Vec<Step> = mix.flat_map(|(step, weight)| vec![step; weight]).collect();
    (0..random.usize(..1000)).for_each(|_| world.step(steps[random.usize(..steps.len())]));

    expect_free_source_rows_taken(&mut world);
    expect_healthy_rows_sent_or_a_stall(&mut world, &setup);
    expect_all_rows_sent_once_mended(&mut world);
    let rows = &world.table.rows;
    let repeats: usize = rows.iter().map(|row| row.copies.saturating_sub(1)).sum();
    assert!(repeats <= world.allowed_repeats, "{repeats} repeats of {}", world.allowed_repeats);
    // The refusal of an exchange counts for all rows that come soon after.
    if !matches!(setup.rejection, Outcome::Refused(Refusal { scope: RefusalScope::Exchange, .. })) {
        assert!(rows.iter().all(|row| row.attempts <= row.rejections), "a row paid for another");
    }
}

fn expect_free_source_rows_taken(world: &mut World) {
    world.source.lock_waits = 0;
    let are_taken = comes_to_hold(world, 2000, |world| !world.source.has_free_rows());
    assert!(are_taken, "free rows stay in the source: {:#?}", world.source.rows);
    // One wait may have been under way, and one more shows that there are locks.
    let waits = world.source.lock_waits;
    assert!(waits <= 2 || !world.source.names_locks, "free rows waited for {waits} lock timeouts");
}

fn expect_healthy_rows_sent_or_a_stall(world: &mut World, setup: &Setup) {
    let rounds = if world.flawed_rows() > 0 || world.table.is_read_only { 2000 } else { 10_000 };
    if !comes_to_hold(world, rounds, |world| !has_healthy_rows_waiting(world)) {
        let is_swamped =
            world.table.is_read_only || world.flawed_rows() >= setup.limits.max_in_flight;
        assert!(is_swamped, "healthy rows wait: {:#?}", world.table.rows);
        let is_reported = comes_to_hold(world, STALL_ROUNDS, |world| world.relay.stall.is_some());
        assert!(is_reported, "stuck in silence: {:#?}", world.table.rows);
    }
}

fn expect_all_rows_sent_once_mended(world: &mut World) {
    world.mend();
    let is_done = comes_to_hold(world, 50_000, |world| {
        world.step(Replay);
        world.source.is_empty() && world.table.rows.iter().all(Row::is_finished)
    });
    assert!(is_done, "stalled with everything mended: {:#?}", world.table.rows);
    let ends = comes_to_hold(world, STALL_ROUNDS, |world| {
        world.relay.is_drained() && world.relay.stall.is_none()
    });
    assert!(ends, "with nothing left, a drain or a stall goes on: {:?}", world.relay.stall);
}

fn comes_to_hold(world: &mut World, rounds: usize, holds: impl Fn(&mut World) -> bool) -> bool {
    (0..rounds).any(|_| {
        world.work();
        holds(world)
    })
}

/// Rows that have not arrived, though neither they nor an earlier row of their key is flawed or dead.
fn has_healthy_rows_waiting(world: &World) -> bool {
    let mut held_keys = HashSet::new();
    world.table.rows.iter().any(|row| {
        let is_troubled = row.flaw.is_some() || row.place == Place::Dead;
        held_keys.extend(Some(&row.key).filter(|key| is_troubled && !key.is_empty()));
        !is_troubled && !held_keys.contains(&row.key) && row.copies == 0 && !row.is_finished()
    })
}

/// Far more rows fail than can be retried in one backoff, so that retries are always due.
fn beside_rows_that_keep_failing(flaw: Flaw, seed: u64) -> World {
    let mut random = Rng::with_seed(seed);
    let mut setup = Setup { unroutable: Unroutable::Retry, ..setup(&mut random) };
    setup.retry.max_attempts = 0;
    let mut world = World::new(setup, random);
    for n in 0..100 {
        world.table.insert(Row {
            flaw: Some(flaw),
            destination: 100 + n % 2,
            routing_key: n.into(),
            ..Row::default()
        });
    }
    let has_failed = |row: &Row| row.flaw.is_none() || !row.last_error.is_empty();
    let have_had_their_turn = |world: &mut World| {
        world.table.rows.iter().all(has_failed) && !has_healthy_rows_waiting(world)
    };
    assert!(comes_to_hold(&mut world, 20_000, have_had_their_turn), "{flaw:?}, seed {seed}");
    world
}

const RETRIED: [Flaw; 4] = [Flaw::Unroutable, Flaw::Nacked, Flaw::Unreadable, Flaw::RejectsResult];

#[test]
fn a_new_row_waits_for_few_retries_and_those_are_no_stall() {
    for (flaw, seed) in itertools::iproduct!(RETRIED, 0..5) {
        let mut world = beside_rows_that_keep_failing(flaw, seed);
        for _ in 0..3 {
            let is_stalled =
                comes_to_hold(&mut world, STALL_ROUNDS, |world| world.relay.stall.is_some());
            assert!(!is_stalled, "{flaw:?}, seed {seed}: {:?}", world.relay.stall);
            world.insert_row(Row::default());
            let arrives = comes_to_hold(&mut world, 60, |world| !has_healthy_rows_waiting(world));
            assert!(arrives, "retries starve a new row: {flaw:?}, seed {seed}");
        }
    }
}

#[test]
fn retries_that_fail_do_not_hide_a_row_that_is_stuck() {
    for (flaw, seed) in itertools::iproduct!(RETRIED, 0..5) {
        let mut world = beside_rows_that_keep_failing(flaw, seed);
        world.insert_row(Row { place: Place::Held, ..Row::default() });
        let is_stalled =
            comes_to_hold(&mut world, STALL_ROUNDS, |world| world.relay.stall.is_some());
        assert!(is_stalled, "stuck in silence: {flaw:?}, seed {seed}");
        world.step(Crash);
        let ends = comes_to_hold(&mut world, STALL_ROUNDS, |world| world.relay.stall.is_none());
        assert!(ends && !has_healthy_rows_waiting(&world), "{flaw:?}, seed {seed}");
    }
}
