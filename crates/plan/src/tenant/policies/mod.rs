//! What admission policies need beyond the delivery that all kinds share.
//!
//! - `params` keeps a binding from denying everything because its parameter is not there, and `switch` from doing so
//!   while it changes to another.
//! - `param_checks` decides on the policies through which the API server says what it sees of a parameter.
//! - `warn` decides on the copies that only warn during a rollout, and counts what they find.
//! - `own` writes the policies of those two.

mod own;
mod param_checks;
mod params;
mod switch;
mod warn;

use hookherd_api::Verdict;

pub(super) use self::param_checks::ParamChecks;
pub(crate) use self::params::Params;
pub(super) use self::switch::open_while_bindings_lag;
pub(super) use self::warn::Warnings;
use crate::tenant::set_plan::SetPlan;
use crate::tenant::state::ObjectCache;

const MAX_TYPE_WARNINGS: usize = 5;

/// Says in each plan what the tenant's control plane has found in the set's policies. `objects` are the tenant's real ones.
pub(super) fn note_type_warnings(plans: &mut [SetPlan<'_>], objects: &ObjectCache) {
    for plan in plans {
        let keys = plan.target.selection().into_iter().flat_map(|selection| selection.objects()).map(|it| &it.key);
        let found = keys.filter_map(|key| objects.get(key)).flat_map(|live| {
            live.type_warnings
                .iter()
                .map(|warning| Verdict::clip(format!("{} has a type-check warning for {warning}", live.key)))
        });
        plan.type_warnings = found.take(MAX_TYPE_WARNINGS).collect();
        plan.notes.extend(plan.type_warnings.first().cloned());
    }
}
