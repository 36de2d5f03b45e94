//! Renders revisions for this tenant. A change takes several passes, and is rendered once for all of them.

use std::sync::Arc;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::Revision;
use hookherd_manifest::render::{Rendering, TenantVariables, render};

use super::inputs::Inputs;
use super::record::compare;
use super::state::{Saved, TenantState};
use crate::model::Trust;

/// Whether hookherd has written other values since, as it has if it stopped before the status was written. That shows in an
/// object which differs although nobody else has written its webhooks.
fn is_outdated(rendering: &Rendering, state: &TenantState) -> bool {
    rendering.objects.iter().any(|desired| {
        let Some(live) = state.objects.get(&desired.key).filter(|live| !live.has_other_webhook_writer()) else {
            return false;
        };
        let [mut wanted, mut found] = [compare(desired, state).0, live.content.clone()];
        wanted.set_bundle("");
        found.set_bundle("");
        wanted != found
    })
}

/// The renderings that this pass and the one before it have asked for.
#[derive(Default)]
pub(super) struct RenderCache {
    current: Vec<Arc<Rendering>>,
    previous: Vec<Arc<Rendering>>,
}

impl RenderCache {
    pub(super) fn start_pass(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }

    pub(super) fn end_pass(&mut self) {
        self.previous = Vec::new();
    }

    /// Frees the parsed form of each rendering. One that has come into force is kept by `state` alone.
    pub(super) fn release(&mut self, state: &TenantState) {
        self.current.retain(|it| state.last_good(&it.set).is_none_or(|in_force| !Arc::ptr_eq(it, in_force)));
        for rendering in &mut self.current {
            rendering.release();
        }
    }

    /// After a restart, finds out what each set has wanted until now.
    pub(super) fn recall(&mut self, state: &mut TenantState, inputs: &Inputs<'_>) {
        let unknown = state.sets.keys().filter(|set| state.rendering_in_force(set).is_none());
        let render = |set: &String| {
            let revision = state.revision_in_force(set, inputs.view)?;
            let saved = Saved::read(state.status.set(set).and_then(|entry| entry.saved.as_ref())).variables;
            let saved = saved.map(|used| Arc::new(inputs.variables.with(&used)));
            let saved = saved.and_then(|variables| self.render(set, revision, &variables, state, inputs).ok());
            let saved = saved.filter(|rendering| !is_outdated(rendering, state));
            saved.or_else(|| self.render(set, revision, &inputs.variables, state, inputs).ok())
        };
        for rendering in unknown.filter_map(render).collect::<Vec<_>>() {
            state.sets.entry(rendering.set.clone()).or_default().recalled = Some(rendering.clone());
        }
    }

    /// Renders a revision with the present bundle of its CA, if that has one yet.
    pub(super) fn render(
        &mut self,
        set: &str,
        revision: &Revision,
        variables: &Arc<TenantVariables>,
        state: &TenantState,
        inputs: &Inputs<'_>,
    ) -> Result<Arc<Rendering>, Verdict> {
        let trust = revision.spec.ca.as_ref().and_then(|source| inputs.trust(set, source));
        let bundle = trust.filter(|trust| !trust.current.is_empty()).map(Trust::bundle);
        let is_same = |known: &&Arc<Rendering>| {
            !known.is_extended
                && known.set == set
                && known.revision == revision.id
                && known.variables == *variables
                && known.bundle == bundle
        };
        if let Some(known) = state.last_good(set).into_iter().chain(&self.current).find(is_same) {
            return Ok(known.clone());
        }
        let rendering = match self.previous.iter().find(is_same) {
            Some(known) => known.clone(),
            None => render(set, revision, variables, bundle)
                .map(Arc::new)
                .map_err(|error| Verdict::new(Reason::RenderFailed, error.to_string()))?,
        };
        self.current.push(rendering.clone());
        Ok(rendering)
    }
}
