//! Carries out `hookherd rollback` and `hookherd rollout`. The record keeps what came of a command, so it holds even if the
//! set loses the annotation.

use hookherd_api::{Command, CommandAction, RollbackStatus};

use super::FleetView;
use crate::model::{RolloutState, SetRecord, SetView, Stage};

pub(super) fn carry_out(set: &SetView, view: &FleetView<'_>, record: &mut SetRecord) {
    let before = record.command;
    let seen = before.max(set.reported.command);
    record.command = seen.max(set.command.as_ref().map(|command| command.number));
    // A rollout that begins anew, because the record was lost, must be paused again.
    let is_new = |it: &&Command| Some(it.number) > if it.action == CommandAction::Pause { before } else { seen };
    let Some(command) = set.command.as_ref().filter(is_new).filter(|it| it.attempt == set.attempt) else { return };
    let waves = set.rollout.as_ref().map_or(0, |spec| spec.waves.len());
    let is_promotion = matches!(command.action, CommandAction::Promote { .. });
    let can_go_on =
        |it: &&mut RolloutState| it.is_running() || (is_promotion && matches!(it.stage, Stage::HaltedByWarnings(_)));
    let only_warns = record.rollout.as_ref().is_some_and(|rollout| set.warn_time(rollout, Some(record)).is_some());
    match (&command.action, record.rollout.as_mut().filter(can_go_on)) {
        (CommandAction::Rollback { to }, _) => roll_back(to, command, set, record),
        (CommandAction::Retry, None) => {
            record.rollback = None;
            record.rollout = None;
        }
        (CommandAction::Pause, Some(rollout)) => rollout.paused_by = Some(command.by.clone()),
        (CommandAction::Resume, Some(rollout)) => rollout.paused_by = None,
        // The wave that the person saw may have ended meanwhile, and the next must not be skipped in its place.
        (CommandAction::Promote { wave, full, enforce }, Some(rollout))
            if *full || (*wave == rollout.wave_number(waves) && *enforce == only_warns) =>
        {
            rollout.paused_by = None;
            if only_warns && (!*full || rollout.wave >= waves) {
                return rollout.enforce(view.now);
            } else if rollout.wave >= waves {
                return record.end_last_wave(&set.target.id);
            }
            rollout.open_next(view.now);
            if *full {
                rollout.wave = waves;
                rollout.has_warned = set.rollout.as_ref().is_some_and(|spec| spec.warn_for.is_some());
            }
        }
        _ => {}
    }
}

fn roll_back(to: &String, command: &Command, set: &SetView, record: &mut SetRecord) {
    let target = &set.target.id;
    if record.revision(to).is_none() {
        return;
    }
    record.rollback = (to != target).then(|| RollbackStatus {
        from: target.clone(),
        to: Some(to.clone()),
        attempt: set.attempt.clone(),
        cause: format!("{} ran `hookherd rollback` at {}", command.by, command.at),
    });
    record.failed.append(&mut record.unproven);
    record.failed.insert(target.clone());
    record.complete_rollout(to);
}
