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

    /// The admission policy that has ended a request. One that could not be evaluated counts as a failed call.
    pub fn of_policy(words: &str) -> Option<Self> {
        let (before, why) = words.split_once("' denied request: ")?;
        let name = before.split_once("olicy '")?.1.split('\'').next()?.to_owned();
        let has_failed = ["failed to configure ", "compilation error"].iter().any(|it| why.starts_with(it))
            || why.contains("' resulted in error: ");
        Some(if has_failed { Self::FailedCalling(name) } else { Self::DeniedBy(name) })
    }

    pub fn webhook(&self) -> &str {
        let (Self::DeniedBy(name) | Self::FailedCalling(name)) = self;
        name
    }
}
