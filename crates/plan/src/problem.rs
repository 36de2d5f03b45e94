use hookherd_api::Reason;

/// Events take at most 1 KiB, and status must stay small.
const MAX_MESSAGE: usize = 1000;

/// Why something is not ready. The message names the object, the cause and the fix, and is the same every time that
/// the cause is, because a changed message is a write.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Problem {
    /// A long message loses its middle, since the object comes first and the fix last.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        let mut message: String = message.into();
        if message.len() > MAX_MESSAGE {
            let head: usize = message.floor_char_boundary(MAX_MESSAGE * 2 / 3);
            let tail: usize = message.ceil_char_boundary(message.len() - MAX_MESSAGE * 3 / 10);
            message.replace_range(head..tail, " [...] ");
        }
        Self { reason, message }
    }

    /// The first of the gravest problems, with a count of the rest.
    pub(crate) fn worst(problems: &[Self]) -> Option<Self> {
        let worst: &Self = problems.iter().rev().max_by_key(|problem| problem.reason.state())?;
        Some(match problems.len() - 1 {
            0 => worst.clone(),
            more => Self::new(worst.reason, format!("{} (and {more} more)", worst.message)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends() {
        let message = Problem::new(Reason::Rejected, format!("object {} fix", "é".repeat(5000))).message;
        assert!(message.len() <= MAX_MESSAGE && message.starts_with("object é") && message.ends_with("é fix"));
    }
}
