mod remark;
mod status;

pub(crate) use self::remark::Remark;
pub use self::status::{Standing, objection, standings, status};
