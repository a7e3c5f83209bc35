//! Drives the window through arbitrary interleavings of work, short faults and lasting trouble.
//!
//! Each seed picks its own limits, policies and mix of faults, since one mix of everything would
//! rarely let any fault run its course. `SIMULATION_SEEDS=7..8` repeats one seed, or runs more.

mod looks;
mod table;
mod world;

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;

use super::Limits;
use crate::domain::message::routes::Unroutable;
use crate::domain::message::{Outcome, Refusal, RefusalScope};
use crate::domain::retry::RetryPolicy;
use table::{Place, Row};
use world::Step::*;
use world::{Setup, Step, World};

const WORK: [(Step, usize); 7] =
    [(Insert, 12), (Read, 80), (Publish, 40), (Confirm, 20), (Write, 70), (Wake, 20), (Tick, 8)];
const FAULTS: [(Step, usize); 9] = [
    (Reject, 14),
    (FailRead, 4),
    (CloseChannel, 2),
    (Crash, 1),
    (InsertFlawed, 2),
    (Grant, 1),
    (Discard, 2),
    (Replay, 8),
    (Truncate, 1),
];

#[test]
fn every_row_arrives_in_order_and_trouble_holds_up_only_itself() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..2000".into());
    let (first, end) = seeds.split_once("..").expect("SIMULATION_SEEDS is FIRST..END");
    let fails = |seed: &u64| std::panic::catch_unwind(|| simulate(*seed)).is_err();
    let failed =
        Vec::from_iter((first.parse().unwrap()..end.parse().unwrap()).filter(fails).take(10));
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

fn setup(random: &mut Rng) -> Setup {
    let second = Duration::from_secs(1);
    let scope = [
        RefusalScope::Exchange,
        RefusalScope::RoutingKey,
        RefusalScope::Message,
        RefusalScope::Connection,
    ]
    .get(random.usize(..8))
    .copied();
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
    }
}

fn simulate(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let setup = setup(&mut random);
    let mut world = World::new(setup.clone(), random.fork());
    let mix = WORK.into_iter().chain(FAULTS.into_iter().filter(|_| random.bool()));
    let steps: Vec<Step> = mix.flat_map(|(step, weight)| vec![step; weight]).collect();
    (0..random.usize(..1000)).for_each(|_| world.step(steps[random.usize(..steps.len())]));

    if !comes_to_hold(&mut world, |world| !has_healthy_rows_waiting(world)) {
        let is_swamped =
            world.table.is_read_only || world.flawed_rows() >= setup.limits.max_in_flight;
        assert!(is_swamped, "healthy rows wait: {:#?}", world.table.rows);
        assert!(
            world.relay.window.pending().is_some(),
            "stuck in silence: {:#?}",
            world.table.rows
        );
    }

    world.table.is_read_only = false;
    world.table.rows.iter_mut().for_each(|row| row.flaw = None);
    let is_done = comes_to_hold(&mut world, |world| {
        world.step(Replay);
        world.table.rows.iter().all(Row::is_finished)
    });
    let rows = &world.table.rows;
    assert!(is_done, "stalled with everything mended: {rows:#?}");
    let repeats: usize = rows.iter().map(|row| row.copies.saturating_sub(1)).sum();
    assert!(repeats <= world.allowed_repeats, "{repeats} repeats of {}", world.allowed_repeats);
    // The refusal of an exchange counts for all rows that come soon after.
    if !matches!(setup.rejection, Outcome::Refused(Refusal { scope: RefusalScope::Exchange, .. })) {
        assert!(rows.iter().all(|row| row.attempts <= row.rejections), "a row paid for another");
    }
}

fn comes_to_hold(world: &mut World, holds: impl Fn(&mut World) -> bool) -> bool {
    let rounds = if world.flawed_rows() > 0 || world.table.is_read_only { 2000 } else { 50_000 };
    (0..rounds).any(|round| {
        world.work(round);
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
