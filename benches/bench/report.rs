//! Medians, as a Markdown table with a column for each database.

use std::collections::HashMap;
use std::fmt;

use itertools::Itertools;

#[derive(Default)]
pub struct Report {
    columns: Vec<(&'static str, HashMap<&'static str, Vec<f64>>)>,
    rows: Vec<&'static str>,
}

impl Report {
    pub fn start_column(&mut self, name: &'static str) {
        self.columns.push((name, HashMap::new()));
    }

    pub fn add(&mut self, row: &'static str, value: f64) {
        let (column, values) = self.columns.last_mut().unwrap();
        eprintln!("{column}: {row}: {value:.2}");
        values.entry(row).or_default().push(value);
        self.rows.push(row);
    }
}

pub fn percentile(values: &[f64], percent: usize) -> f64 {
    values
        .iter()
        .copied()
        .sorted_by(f64::total_cmp)
        .nth((values.len() - 1) * percent / 100)
        .unwrap()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Median | {} |", self.columns.iter().map(|(name, _)| name).join(" | "))?;
        writeln!(f, "|---|{}", "---|".repeat(self.columns.len()))?;
        for row in self.rows.iter().unique() {
            let cell = |values: Option<&Vec<f64>>| match values.map(|values| percentile(values, 50))
            {
                Some(median) if median >= 10.0 => format!("{median:.0}"),
                Some(median) => format!("{median:.2}"),
                None => String::new(),
            };
            writeln!(
                f,
                "| {row} | {} |",
                self.columns.iter().map(|(_, values)| cell(values.get(row))).join(" | ")
            )?;
        }
        Ok(())
    }
}
