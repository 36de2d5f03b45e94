//! Which webhook has ended a request, from an API server's words. It says so in no other form.

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Refusal {
    DeniedBy(String),
    FailedCalling(String),
}

impl Refusal {
    pub fn read(words: &str) -> Option<Self> {
        let (before, rest) = words.split_once("webhook \"")?;
        let (name, after) = rest.split_once('"')?;
        if before.ends_with("failed calling ") {
            Some(Self::FailedCalling(name.to_owned()))
        } else {
            after.starts_with(" denied the request").then(|| Self::DeniedBy(name.to_owned()))
        }
    }

    pub fn webhook(&self) -> &str {
        let (Self::DeniedBy(name) | Self::FailedCalling(name)) = self;
        name
    }
}
