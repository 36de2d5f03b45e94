//! A policy and its bindings cannot be written at once. If a change gives them another parameter, the new policy would meet the old
//! binding in between, find no parameter, and deny every request. So it fails open until its bindings have followed.

use hookherd_api::{Binding, Policy};
use hookherd_manifest::render::{Desired, Rendering};
use hookherd_manifest::{Content, LiveObject};

use super::params::policy_of;
use crate::tenant::state::TenantState;

/// Makes the content of a policy fail open if it has to, and returns whether it has.
pub(in crate::tenant) fn open_while_bindings_lag(
    content: &mut Content,
    desired: &Desired,
    rendering: Option<&Rendering>,
    state: &TenantState,
) -> bool {
    let key = &desired.key;
    let Some(live) = state.objects.get(key).filter(|_| key.kind.is_policy() && !state.uses_payloads) else {
        return false;
    };
    let (old, new) = (Policy(live.content.spec()), Policy(content.spec()));
    let lags = |binding: &LiveObject| {
        let spec = binding.content.spec();
        let wanted = rendering.and_then(|it| it.object(&binding.key)).map(|it| Binding(it.content.spec()));
        policy_of(&binding.key, spec).as_ref() == Some(key)
            && wanted.is_none_or(|it| it.param_ref() != Binding(spec).param_ref())
    };
    let is_switching = old.param_kind() != new.param_kind() || !old.fails_closed();
    let must_open = new.fails_closed() && is_switching && state.live_objects(&desired.set).any(|it| lags(it));
    if must_open && let Some(spec) = content.body.get_mut("spec") {
        spec["failurePolicy"] = "Ignore".into();
    }
    must_open
}
