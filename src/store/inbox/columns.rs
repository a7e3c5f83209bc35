//! A column of texts as one PostgreSQL expression. Hex in an array's text form would take the
//! server a third of its time for a batch.

use itertools::Itertools;

/// For a select list, where it gives these values in order, or the one value that all rows share.
/// No text may hold a NUL.
pub fn text_column(texts: &[Option<&str>]) -> String {
    if let Ok(text) = texts.iter().all_equal_value() {
        return format!("{}::text", text.map_or("NULL".to_owned(), quoted));
    }
    let null = word_in_none_of(texts, || format!("{:x}", fastrand::u64(..) | 1 << 63));
    // The word has no comma, so no match can lie across the edge of a separator.
    let separator = format!(",{null}");
    let joined = texts.iter().map(|text| text.unwrap_or(&null)).collect_vec().join(&separator);
    format!("unnest(string_to_array({}, '{separator}', '{null}'))", quoted(&joined))
}

fn word_in_none_of(texts: &[Option<&str>], mut next_word: impl FnMut() -> String) -> String {
    loop {
        let word = next_word();
        if !texts.iter().flatten().any(|text| text.contains(&word)) {
            return word;
        }
    }
}

/// This form means the same whatever `standard_conforming_strings` and `backslash_quote` say.
fn quoted(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use testkit::{Flavor, Rig};

    use super::*;
    use crate::store::Store;

    #[test]
    fn a_word_that_a_text_holds_is_passed_over() {
        let mut words = ["ab", "cd", "ef"].into_iter().map(str::to_owned);
        let word = word_in_none_of(&[Some("xabx"), None, Some("cd")], || words.next().unwrap());
        assert_eq!(word, "ef");
    }

    #[tokio::test]
    async fn any_texts_come_back_whole_and_in_order() {
        const PIECES: [&str; 12] =
            ["'", "\\", "\"", ",", "$$", "--", ";", "\n", "\\x41", "NULL", "订", "🎉"];
        let rig = Rig::unmigrated(Flavor::Postgres).await;
        let mut session = Store::migrated(&rig).await.session;
        let mut random = fastrand::Rng::with_seed(1);
        for conforming in ["on", "off"] {
            let settings = format!(
                "SET standard_conforming_strings = {conforming}; SET backslash_quote = off"
            );
            session.query(&settings).await.unwrap();
            for count in (1..=4).cycle().take(200) {
                let mut text = || {
                    let pieces = random.usize(..5).checked_sub(1)?;
                    Some((0..pieces).map(|_| PIECES[random.usize(..PIECES.len())]).join(""))
                };
                let texts = (0..count).map(|_| text()).collect_vec();
                let column = text_column(&texts.iter().map(Option::as_deref).collect_vec());
                let select = format!(
                    "SELECT (text IS NOT NULL)::int, text FROM (SELECT {column}, generate_series(1, {count})) batch (text)"
                );
                let rows = session.query(&select).await.unwrap();
                let read = rows.iter().map(|row| row.flag(0).then(|| row.text(1))).collect_vec();
                assert_eq!(read, texts);
            }
        }
    }
}
