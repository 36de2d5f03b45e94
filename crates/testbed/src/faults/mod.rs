//! Faults of single requests and watch events, between a controller and real API servers.
//!
//! A [`Front`] stands before each server. The fronts of one [`Saboteur`] share its rule, and its count of writes.

mod front;
mod impostor;
pub mod mangle;
mod watch;

use std::sync::Arc;

use http::{Method, Uri};
use parking_lot::Mutex;

pub use self::front::Front;
pub use self::impostor::{Impostor, Reply};
pub use self::watch::Flow;

/// A request, as a rule sees it.
pub struct Call {
    /// The name of the front that it came to.
    pub front: String,
    pub method: Method,
    pub uri: Uri,
}

impl Call {
    /// Whether it tries to change something, dry runs and the controller's heartbeat aside.
    pub fn is_write(&self) -> bool {
        self.method != Method::GET && !self.asks("dryRun=All") && !self.uri.path().ends_with("/hookherd-heartbeat")
    }

    pub fn asks(&self, parameter: &str) -> bool {
        self.uri.query().is_some_and(|query| query.split('&').any(|it| it == parameter))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The server is not asked, and the answer is a Status with this code.
    Refuse(u16),
    /// The server acts, and the stream is reset in place of its answer.
    LoseReply,
    /// The server acts, and the answer is a Status with this code, as when etcd is late to confirm.
    Disown(u16),
    /// The server is not asked, and nothing is answered.
    Hang,
    /// The server's answer comes after this many bytes of comments, as a large reply of metrics does.
    Pad(usize),
}

enum Fate {
    Pass,
    Suffer(Fault),
    /// The server acts, and nothing is answered.
    Last,
    /// The server is not asked, and nothing is answered.
    TooLate,
}

type Rule = Box<dyn FnMut(&Call) -> Option<Fault> + Send>;

#[derive(Default)]
struct Script {
    rule: Option<Rule>,
    writes_left: Option<usize>,
    is_spent: bool,
    injected: usize,
}

#[derive(Clone, Default)]
pub struct Saboteur(Arc<Mutex<Script>>);

impl Saboteur {
    /// From now on `rule` says what befalls each request.
    pub fn follow(&self, rule: impl FnMut(&Call) -> Option<Fault> + Send + 'static) {
        self.0.lock().rule = Some(Box::new(rule));
    }

    pub fn relent(&self) {
        self.0.lock().rule = None;
    }

    /// Lets exactly `count` more writes reach the servers, or any number, and never answers the last. A controller
    /// that is killed once [`Self::is_spent`] has so died right after that write, however late the signal comes.
    pub fn allow_writes(&self, count: Option<usize>) {
        let mut script = self.0.lock();
        (script.writes_left, script.is_spent) = (count, false);
    }

    /// Lifts the limit on writes, unless the last has been sent already.
    pub fn pardon(&self) -> bool {
        let mut script = self.0.lock();
        script.writes_left.take_if(|left| *left > 0);
        script.writes_left.is_none()
    }

    /// Whether a server has dealt with the last write that was allowed.
    pub fn is_spent(&self) -> bool {
        self.0.lock().is_spent
    }

    /// How many faults the rules have caused.
    pub fn injected(&self) -> usize {
        self.0.lock().injected
    }

    fn judge(&self, call: &Call) -> Fate {
        let mut script = self.0.lock();
        if let Some(left) = script.writes_left.as_mut().filter(|_| call.is_write()) {
            match std::mem::replace(left, left.saturating_sub(1)) {
                0 => return Fate::TooLate,
                1 => return Fate::Last,
                _ => {}
            }
        }
        let fault = script.rule.as_mut().and_then(|rule| rule(call));
        script.injected += usize::from(fault.is_some());
        fault.map_or(Fate::Pass, Fate::Suffer)
    }
}
