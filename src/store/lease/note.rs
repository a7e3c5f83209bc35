//! The leader's trouble as one line of text, which commands and standbys read from the lease.
//!
//! It follows the name in `offered_by`. Older releases only compare that column with their own name.

use itertools::Itertools;

use crate::config::Dialect;
use crate::domain::progress::{Stall, Trouble, Unwritable};
use crate::store::sql::{Sql, Table};

/// The width of MySQL's column. The cause comes last, so it is what gets cut.
const MYSQL_CHARS: usize = 255;
const MAX_CHARS: usize = 1000;
const NONE: &str = "-";

pub fn literal(table: &Table, offered_by: &str, epoch: i64, trouble: &Trouble) -> Sql {
    let width = if table.dialect == Dialect::Mysql { MYSQL_CHARS } else { MAX_CHARS };
    table.text(String::from_iter(text(offered_by, epoch, trouble).chars().take(width)))
}

/// In ASCII, which a database of any encoding takes: a renewal must not fail for its note.
fn text(
    offered_by: &str,
    epoch: i64,
    Trouble { stall, wants_takeover, unwritable, topology_gap }: &Trouble,
) -> String {
    let (stall, unwritable) = (stall.as_ref(), unwritable.as_ref());
    let cause = stall.map(|it| it.cause.as_str()).or(unwritable.map(|it| it.cause.as_str()));
    let Some(cause) = cause.or(topology_gap.map(|_| "")) else {
        return offered_by.to_owned();
    };
    let gap = topology_gap.map_or(String::new(), |(from, until)| format!(",{from},{until}"));
    let stall = stall.map_or(NONE.to_owned(), |it| format!("{},{}", it.stage, it.seconds));
    let rows =
        unwritable.map_or(NONE.to_owned(), |it| format!("{},{}", it.rows, it.ids.iter().join(",")));
    let spell = |c: char| {
        if matches!(c, ' '..='~') { c.to_string() } else { c.escape_unicode().to_string() }
    };
    format!(
        "{offered_by}\n{epoch} {stall} {}{gap} {rows} {}",
        u8::from(*wants_takeover),
        cause.chars().map(spell).join("")
    )
}

/// The name, and the trouble of this epoch's leader.
pub fn parse(text: &str, epoch: i64) -> (String, Trouble) {
    let (offered_by, note) = text.split_once('\n').unwrap_or((text, ""));
    let trouble = || {
        let (of_epoch, stall, facts, rows, cause) = note.splitn(5, ' ').collect_tuple()?;
        let (wants_takeover, gap) = facts.split_once(',').unwrap_or((facts, ""));
        let topology_gap = gap.split(',').filter_map(|it| it.parse().ok()).collect_tuple();
        let stall = stall.split_once(',').and_then(|(stage, seconds)| {
            Some(Stall {
                stage: stage.parse().ok()?,
                cause: cause.to_owned(),
                seconds: seconds.parse().ok()?,
            })
        });
        let unwritable = rows.split_once(',').and_then(|(rows, ids)| {
            let ids = ids.split_terminator(',').map(str::parse).try_collect().ok()?;
            Some(Unwritable { rows: rows.parse().ok()?, ids, cause: cause.to_owned() })
        });
        (of_epoch.parse() == Ok(epoch)).then_some(Trouble {
            stall,
            wants_takeover: wants_takeover == "1",
            unwritable,
            topology_gap,
        })
    };
    (offered_by.to_owned(), trouble().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::progress::Stage;

    fn trouble(cause: &str) -> Trouble {
        Trouble {
            stall: Some(Stall { stage: Stage::Write, cause: cause.into(), seconds: 61 }),
            wants_takeover: true,
            unwritable: Unwritable::of((-1..8).map(i64::from), cause),
            topology_gap: Some((1_800_000_000, 1_800_000_003)),
        }
    }

    #[test]
    fn a_note_reads_back_in_its_own_epoch_only() {
        let note = text("host:1", 7, &trouble("no, é\n"));
        assert_eq!(parse(&note, 7), ("host:1".into(), trouble(r"no, \u{e9}\u{a}")));
        assert_eq!(parse(&note, 8), ("host:1".into(), Trouble::default()));
        assert_eq!(text("host:1", 7, &Trouble::default()), "host:1");
        let only_a_gap = Trouble { topology_gap: Some((1, 4)), ..Trouble::default() };
        assert_eq!(parse(&text("", 7, &only_a_gap), 7).1, only_a_gap);
    }
}
