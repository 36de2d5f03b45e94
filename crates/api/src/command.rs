//! What a person asks of a set by command. It is an annotation, so a GitOps tool neither undoes it nor sees drift.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Command {
    /// This grows with each command, so that none is carried out twice.
    pub number: i64,
    /// This identifies the spec that the person was looking at. The command means nothing for another.
    pub attempt: String,
    pub by: String,
    pub at: Timestamp,
    #[serde(flatten)]
    pub action: CommandAction,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(tag = "action")]
pub enum CommandAction {
    Rollback {
        to: String,
    },
    /// Opens the wave after this one, which counts from 1, or with `full` all of them.
    Promote {
        wave: i32,
        full: bool,
        /// The person saw that wave only warn, and it is to enforce. No further wave is opened, except with `full`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        enforce: bool,
    },
    Pause,
    Resume,
    Retry,
}
