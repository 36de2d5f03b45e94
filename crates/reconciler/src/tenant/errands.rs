//! Runs a tenant's errands beside its loop. Each has a deadline of its own.

use std::collections::BTreeMap;

use futures::FutureExt;
use futures::future::BoxFuture;
use hookherd_api::Kind;
use hookherd_interpreter::{Reply, Request};
use hookherd_plan::tenant::{Answer, Errand, Ticket, Topic};
use tokio::task::{AbortHandle, JoinError, JoinSet};

use super::checks::Checks;
use crate::context::Context;

#[derive(Default)]
pub(super) struct Runner {
    tasks: JoinSet<(Ticket, Answer)>,
    running: BTreeMap<Topic, AbortHandle>,
}

impl Runner {
    /// `checks` are those of the connection, if there is one.
    pub(super) fn start(&mut self, context: &Context, checks: Option<&Checks>, errands: Vec<(Ticket, Errand)>) {
        self.running.retain(|_, task| !task.is_finished());
        for (ticket, errand) in errands {
            let answer = match (errand, checks.cloned()) {
                (Errand::Retain { kind, object, observed }, _) => {
                    interpret(context, kind, Request::Retain { object, observed })
                }
                (Errand::Health { kind, object }, _) => interpret(context, kind, Request::InterpretHealth { object }),
                (Errand::Backend(service), Some(checks)) => checks.backend(service).boxed(),
                (Errand::Probe(trial), Some(checks)) => checks.probe(trial).boxed(),
                (_, None) => {
                    std::future::ready(Answer::Error("cannot be checked without a connection".to_owned())).boxed()
                }
            };
            let topic = ticket.topic.clone();
            let outdated = self.running.insert(topic, self.tasks.spawn(answer.map(|answer| (ticket, answer))));
            outdated.iter().for_each(AbortHandle::abort);
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> (Ticket, Answer) {
        while let Some(result) = self.tasks.join_next().await {
            match result.map_err(JoinError::try_into_panic) {
                Ok(done) => return done,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                Err(Err(_aborted)) => {}
            }
        }
        std::future::pending().await
    }
}

fn interpret(context: &Context, kind: Kind, request: Request) -> BoxFuture<'static, Answer> {
    let operation = request.operation();
    let selection = context.hub.state().interpreters.select(operation, &kind.api_version(), kind.into());
    let client = context.interpreter.clone();
    async move {
        let hook = match selection {
            Ok(Some(selection)) => selection.winner,
            Ok(None) => return Answer::Error("it has just been removed".to_owned()),
            Err(_) => {
                return Answer::Error("the controller may not list the hub's interpreter configurations".to_owned());
            }
        };
        match client.call(&hook, &request).await {
            Ok(Reply::Object(object)) => Answer::Object(object),
            Ok(Reply::Health(true)) => Answer::Yes,
            Ok(_) => Answer::No(hook.id().to_owned()),
            Err(error) => Answer::Error(format!("{}: {error}", hook.id())),
        }
    }
    .boxed()
}
