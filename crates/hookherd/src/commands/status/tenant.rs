//! One tenant in detail.

use hookherd_api::{CheckState, SetStatus};
use hookherd_plan::model::TenantSummary;

use super::rows::TenantRow;
use super::table::or_dash;
use crate::output::plain;

pub(super) fn describe(member: &TenantSummary, rows: &[TenantRow]) -> String {
    let cluster = &member.cluster;
    let mut lines = vec![
        ("Tenant", cluster.qualified_name()),
        ("Delivery", format!("{:?}", cluster.spec.delivery)),
        ("Kubernetes", or_dash(cluster.status.as_ref().and_then(|status| status.kubernetes_version.as_ref()))),
    ];
    for row in rows {
        lines.extend(row.set.iter().flat_map(|set| [("", String::new()), ("WebhookSet", set.clone())]));
        lines.push(("Status", format!("{}: {}", row.reason, row.message)));
        lines.extend(row.set.as_ref().and_then(|set| member.entry(set)).map(of_entry).into_iter().flatten());
    }
    let line = |(label, text): &(&str, String)| match label.is_empty() {
        true => "\n".to_owned(),
        false => format!("{:<14}{}\n", format!("{label}:"), plain(text)),
    };
    lines.iter().map(line).collect()
}

fn of_entry(entry: &SetStatus) -> Vec<(&'static str, String)> {
    let endpoints = entry.check.as_ref().map(|check| match check.state {
        _ if check.backend_down => "a webhook does not answer",
        CheckState::Checked => "they answer",
        CheckState::PathUnproven => "reached, path unproven",
        CheckState::NotChecked => "not checked",
    });
    let optional = [
        ("Revision", entry.revision.clone()),
        ("Wanted", entry.wanted_revision.clone()),
        ("Previous", entry.previous_revision.clone().filter(|id| entry.revision.as_ref() != Some(id))),
        ("Ready since", entry.ready_since.as_ref().map(|time| time.0.to_string())),
        ("Endpoints", endpoints.map(str::to_owned)),
        ("Traffic", entry.analysis.as_ref().map(|analysis| analysis.message.clone())),
    ];
    let mut lines: Vec<_> = optional.into_iter().filter_map(|(label, text)| Some((label, text?))).collect();
    lines.extend(entry.overrides.iter().map(|name| ("Override", name.clone())));
    lines.extend(
        entry.unapplied_overrides.iter().map(|it| ("Override", format!("{} is not in force: {}", it.name, it.message))),
    );
    lines.extend(entry.objects.iter().map(|object| ("Object", format!("{}/{}", object.kind, object.name))));
    lines
}
