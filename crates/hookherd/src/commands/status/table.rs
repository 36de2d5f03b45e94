//! The tables of sets and of tenants.

use std::collections::BTreeMap;
use std::io::IsTerminal;

use anstyle::{AnsiColor, Style};
use hookherd_api::{Reason, RolloutStatus, State, first_few};

use super::rows::{SetRow, TenantRow};
use crate::output;

/// Tenants in the same state share a row, which names this many of them.
const NAMES_PER_ROW: usize = 3;

pub(super) fn or_dash(text: Option<&String>) -> String {
    text.filter(|text| !text.is_empty()).map_or("-".to_owned(), String::clone)
}

fn rollout(rollout: &RolloutStatus, reason: Reason) -> String {
    let wave = format!("wave {}/{}", rollout.wave, rollout.waves);
    match &rollout.soak_ends_at {
        _ if matches!(reason, Reason::RolledBack | Reason::RolloutHalted) => format!("failed in {wave}"),
        _ if rollout.paused_by.is_some() => format!("{wave} Paused"),
        Some(end) => format!("{wave} Soaking until {}", end.0),
        None => format!("{wave} {}", rollout.stage),
    }
}

pub(super) fn of_sets(sets: &[SetRow], tenants: &[TenantRow]) -> String {
    let cells = |SetRow { name, reason, message, status, .. }: &SetRow| {
        let working = tenants.iter().filter(|row| row.set.as_ref() == Some(name) && row.is_working()).count();
        let share = |count: &dyn std::fmt::Display| match reason {
            Reason::NoController => "-".to_owned(),
            _ => format!("{count}/{}", status.tenants.matched),
        };
        [
            name.clone(),
            share(&working),
            if status.rollback.is_some() { "-".to_owned() } else { share(&status.tenants.ready) },
            or_dash(status.revision.as_ref()),
            or_dash(status.rollout.as_ref().map(|it| rollout(it, *reason)).as_ref()),
            reason.to_string(),
            message.clone(),
        ]
    };
    let header = ["SET", "READY", "UP-TO-DATE", "REVISION", "ROLLOUT", "REASON", "MESSAGE"];
    coloured(&output::table(header, sets.iter().map(cells)), sets.iter().map(|set| set.reason.state()))
}

/// A shared row has the message of its first tenant.
pub(super) fn of_tenants(rows: &[TenantRow], each: bool) -> String {
    let mut groups = Vec::new();
    let mut places = BTreeMap::new();
    for row in rows {
        let state = (<&str>::from(row.reason), row.fails_requests);
        let key = (&row.set, &row.revision, state, &row.overrides, each.then_some(&row.tenant));
        let place = *places.entry(key).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(row);
    }
    groups.sort_by_key(|group| !group[0].fails_requests);
    let cells = |group: &Vec<&TenantRow>| {
        let first = group[0];
        let names: Vec<_> = group.iter().map(|row| row.tenant.as_str()).collect();
        let [set, revision, overrides] =
            [first.set.as_ref(), first.revision.as_ref(), Some(&first.overrides.join(","))].map(or_dash);
        [set, first_few(&names, NAMES_PER_ROW), revision, overrides, first.reason.to_string(), first.message.clone()]
    };
    let table =
        output::table(["SET", "TENANTS", "REVISION", "OVERRIDES", "REASON", "MESSAGE"], groups.iter().map(cells));
    coloured(&table, groups.iter().map(|group| group[0].reason.state()))
}

fn coloured(table: &str, states: impl Iterator<Item = State>) -> String {
    let is_wanted = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
    let paint = |(line, state): (&str, State)| {
        let style = match state {
            State::Failed if is_wanted => AnsiColor::Red.on_default(),
            State::Unknown if is_wanted => AnsiColor::Yellow.on_default(),
            _ => Style::new(),
        };
        format!("{style}{line}{style:#}\n")
    };
    table.lines().zip([State::Ready].into_iter().chain(states)).map(paint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_tenants_take_a_row_for_each_way_that_they_fare() {
        let row = |index: usize| TenantRow {
            tenant: format!("n/t{index}"),
            set: Some("s".into()),
            revision: Some("r".into()),
            reason: if index < 40 { Reason::Unreachable } else { Reason::Synced },
            overrides: Vec::new(),
            fails_requests: false,
            message: format!("server {index}"),
        };
        let mut rows: Vec<_> = (0..1000).map(row).collect();
        let table = of_tenants(&rows, false);
        assert!(table.lines().count() == 3 && table.contains("n/t0, n/t1, n/t2 and 37 more"), "{table}");
        assert_eq!(of_tenants(&rows, true).lines().count(), 1001);
        rows[30].fails_requests = true;
        assert!(of_tenants(&rows, false).lines().nth(1).unwrap().ends_with("server 30"));
    }
}
