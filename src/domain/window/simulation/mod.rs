//! Drives the window through arbitrary interleavings of work, short faults and lasting trouble.

mod world;

use std::collections::HashSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::domain::message::{Outcome, Refusal, Scope, Suspicion};
use world::{Flaw, LIMITS, Place, Step, World};

fn steps(rejection: Outcome) -> impl Strategy<Value = Vec<Step>> {
    prop::collection::vec(step(rejection), 0..800)
}

fn step(rejection: Outcome) -> impl Strategy<Value = Step> {
    let outcome = prop_oneof![6 => Just(Outcome::Delivered), 2 => Just(rejection), 1 => Just(Outcome::Nacked), 1 => Just(Outcome::TimedOut)];
    let suspicion =
        prop::sample::select(vec![None, Some(Suspicion::Channel), Some(Suspicion::Connection)]);
    prop_oneof![
        12 => (prop::option::weighted(0.8, 0..3u8), 0..3u8).prop_map(|(key, destination)| Step::Insert { key, destination, flaw: None }),
        60 => Just(Step::Read),
        40 => Just(Step::Publish),
        30 => (0..4usize, outcome, any::<bool>()).prop_map(|(which, outcome, queued)| Step::Answer { which, outcome, queued }),
        2 => (suspicion, 0..5usize).prop_map(|(suspicion, queued)| Step::Close { suspicion, queued }),
        60 => (0..8usize).prop_map(|which| Step::Write { which }),
        20 => Just(Step::Wake),
        8 => Just(Step::Tick),
        1 => (0..5usize).prop_map(|queued| Step::Crash { queued }),
    ]
}

fn troubled_steps() -> impl Strategy<Value = Vec<Step>> {
    use Flaw::*;
    let flaw = prop::sample::select(vec![
        Unreadable,
        RejectsResult,
        RejectsAnyWrite,
        IgnoresWrites,
        IsReset,
        Unconfirmed,
    ]);
    let flawed = |(key, flaw)| Step::Insert {
        key,
        destination: if flaw == Unconfirmed { 9 } else { 0 },
        flaw: Some(flaw),
    };
    let step = prop_oneof![
        240 => step(Outcome::Returned("NO_ROUTE".into())),
        2 => (prop::option::weighted(0.8, 2..5u8), flaw).prop_map(flawed),
        1 => prop::bool::weighted(0.7).prop_map(Step::Grant),
        1 => (0..100usize).prop_map(Step::Discard),
    ];
    prop::collection::vec(step, 0..600)
}

/// Those that have not arrived, though neither they nor an earlier row of their key has a flaw.
fn healthy_rows_waiting(world: &World) -> usize {
    let mut held_keys = HashSet::new();
    let is_waiting = |row: &&world::Row| {
        held_keys.extend(row.key.clone().filter(|_| row.flaw.is_some()));
        let is_held = row.key.as_ref().is_some_and(|key| held_keys.contains(key));
        row.flaw.is_none() && !is_held && row.copies == 0 && row.place != Place::Discarded
    };
    world.rows.iter().filter(is_waiting).count()
}

fn after(steps: Vec<Step>) -> World {
    let mut world = World::new();
    steps.into_iter().for_each(|step| world.step(step));
    world
}

fn run(steps: Vec<Step>) -> World {
    finish(after(steps))
}

fn finish(mut world: World) -> World {
    world.recover();
    let repeats: usize = world.rows.iter().map(|row| row.copies.saturating_sub(1)).sum();
    assert!(
        repeats <= world.allowed_repeats,
        "{repeats} repeats, {} allowed",
        world.allowed_repeats
    );
    world
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_row_arrives_in_order_and_only_its_own_returns_cost_attempts(steps in steps(Outcome::Returned("NO_ROUTE".into()))) {
        prop_assert!(run(steps).rows.iter().all(|row| row.attempts <= row.rejections));
    }

    #[test]
    fn lasting_trouble_holds_up_only_itself_or_else_shows_and_repeats_little(steps in troubled_steps()) {
        let mut world = after(steps);
        (0..1500).for_each(|round| world.work(round));
        if healthy_rows_waiting(&world) > 0 {
            let flawed = world.rows.iter().filter(|row| row.flaw.is_some()).count();
            prop_assert!(!world.may_write || flawed >= LIMITS.max_in_flight, "healthy rows wait: {:#?}", world.rows);
            prop_assert!(world.window.pending().is_some(), "stuck in silence: {:#?}", world.rows);
        }
        finish(world);
    }

    #[test]
    fn refusals_lose_and_reorder_nothing(steps in prop::sample::select(vec![Scope::Exchange, Scope::RoutingKey, Scope::Message, Scope::Connection])
        .prop_flat_map(|scope| steps(Outcome::Refused(Refusal { scope, cause: "no".into() }))))
    {
        prop_assert!(run(steps).rows.iter().all(|row| row.copies > 0));
    }
}
