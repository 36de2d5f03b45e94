//! Direct delivery reads and writes the objects in the tenant itself.

use hookherd_manifest::ObjectKey;

use crate::model::{Now, TenantView};
use crate::tenant::checks::Checks;
use crate::tenant::delivery::Delivery;
use crate::tenant::state::TenantState;
use crate::tenant::step::{Flow, Next, stop_for_any};
use crate::tenant::target::Targets;
use crate::tenant::{Batch, Connection, Step};

pub(super) struct Direct;

impl Delivery for Direct {
    fn uses_payloads(&self) -> bool {
        false
    }

    fn prepare(&mut self, state: &mut TenantState, _: &TenantView) -> Flow {
        match &state.connection {
            Connection::Up { .. } => Flow::Continue(()),
            Connection::Down(why) => Flow::Break(Next::Step(Step::Disconnected(why.clone()))),
            Connection::Pending | Connection::NotWanted => Flow::Break(Next::Step(Step::Idle)),
        }
    }

    fn read(&mut self, keys: Vec<ObjectKey>, _: &Targets, _: &mut TenantState, _: Now) -> Flow {
        stop_for_any(keys, Step::Read)
    }

    fn write(&self, batches: Vec<Batch>, _: &mut TenantState, _: &mut Checks, _: Now) -> Flow {
        stop_for_any(batches, Step::Write)
    }
}
