//! Passes a watch on, event by event.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::{Stream, stream};
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use serde_json::json;
use tokio::sync::watch::{Receiver, Sender};

use super::front::status;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Flow {
    #[default]
    Pass,
    /// Each event takes this long.
    Slow(Duration),
    /// Events wait, in order, until the flow changes.
    Hold,
    /// Events are lost. A real server follows that with 410, so end it with `expire_watches`.
    Drop,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Valve {
    pub(super) flow: Flow,
    /// A watch that began in an earlier one has expired.
    pub(super) era: u64,
}

struct Watch {
    body: Incoming,
    unread: BytesMut,
    valve: Receiver<Valve>,
    era: u64,
}

pub(super) fn events(
    body: Incoming,
    valve: Sender<Valve>,
    era: u64,
) -> impl Stream<Item = hyper::Result<Frame<Bytes>>> {
    let watch = Watch { body, unread: BytesMut::new(), valve: valve.subscribe(), era };
    stream::try_unfold(Some(watch), move |watch| async move {
        let Some(mut watch) = watch else { return Ok(None) };
        let mut valve = watch.valve.clone();
        let expired = async { drop(valve.wait_for(|valve| valve.era != era).await) };
        tokio::select! {
            biased;
            () = expired => Ok(Some((expiry(), None))),
            event = watch.next() => Ok(event?.map(|event| (event, Some(watch)))),
        }
    })
}

fn expiry() -> Frame<Bytes> {
    Frame::data(format!("{}\n", json!({"type": "ERROR", "object": status(410)})).into())
}

impl Watch {
    async fn next(&mut self) -> hyper::Result<Option<Frame<Bytes>>> {
        let era = self.era;
        while let Some(line) = self.line().await? {
            let is_open = |valve: &Valve| -> bool { valve.flow != Flow::Hold && valve.era == era };
            let flow = self.valve.wait_for(is_open).await.map_or(Flow::Drop, |valve| valve.flow);
            match flow {
                Flow::Drop => continue,
                Flow::Slow(time) => tokio::time::sleep(time).await,
                Flow::Pass | Flow::Hold => {}
            }
            return Ok(Some(Frame::data(line)));
        }
        Ok(None)
    }

    async fn line(&mut self) -> hyper::Result<Option<Bytes>> {
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return Ok(Some(self.unread.split_to(end + 1).freeze()));
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }
}
