//! URLs as Go reads them. Rust's parsers repair or refuse other things than the API server does.

pub(crate) struct Url<'a> {
    pub scheme: &'a str,
    /// Without brackets or port.
    pub host: &'a str,
    /// Neither a host nor a port.
    pub is_hostless: bool,
    /// User info, a query or a fragment.
    pub has_extras: bool,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (scheme, rest) = rest.split_once("://")?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let address = authority.rsplit('@').next()?;
        let (host, port) = match address.strip_prefix('[') {
            Some(inner) => match inner.rsplit_once(']')? {
                (host, "") => (host, ""),
                (host, rest) => (host, rest.strip_prefix(':')?),
            },
            None => address.rsplit_once(':').unwrap_or((address, "")),
        };
        let fits_host = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:[]<>\"".contains(c);
        let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let is_valid = host.replace("%25", "").chars().all(fits_host)
            && port.bytes().all(|b| b.is_ascii_digit())
            && path.split('%').skip(1).all(is_escape)
            && !text.contains(|c: char| c.is_ascii_control());
        let has_extras = address != authority || !query.is_empty() || !fragment.is_empty();
        is_valid.then_some(Self { scheme, host, is_hostless: address.is_empty(), has_extras })
    }
}
