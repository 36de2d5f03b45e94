//! Renders revisions for this tenant. A change takes several passes, and is rendered once for all of them.

use std::sync::Arc;

use hookherd_api::{Reason, Verdict};
use hookherd_manifest::Revision;
use hookherd_manifest::render::{Rendering, TenantVariables, render};

use super::inputs::Inputs;
use super::state::TenantState;
use crate::model::Trust;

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

    /// After a restart, finds out what each set has wanted until now.
    pub(super) fn recall(&mut self, state: &mut TenantState, inputs: &Inputs<'_>) {
        let unknown = state.sets.keys().filter(|set| state.rendering_in_force(set).is_none());
        let render = |set: &String| {
            self.render(set, state.revision_in_force(set, inputs.view)?, &inputs.variables, state, inputs).ok()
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
