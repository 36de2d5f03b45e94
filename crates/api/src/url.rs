//! Takes a webhook's URL apart as Go does. Rust's URL parsers repair or refuse other things than an API server does,
//! and they cannot read a URL that still holds variables.

#[derive(Clone, Copy, Debug)]
pub struct Url<'a> {
    /// This is None if the text has no `://`.
    pub scheme: Option<&'a str>,
    /// This is the user info, the host and the port.
    pub authority: &'a str,
    /// This is the text before the path.
    pub origin: &'a str,
    /// This is the rest of the text, including any query and fragment.
    pub path: &'a str,
}

impl<'a> Url<'a> {
    /// Splits any text without validating it. A slash in a variable, as in `${tenant.labels.a.io/b}`, starts no path.
    pub fn split(text: &'a str) -> Self {
        let (scheme, rest) = text.split_once("://").map_or((None, text), |(scheme, rest)| (Some(scheme), rest));
        let mut in_variable = false;
        let end = rest.find(|c| {
            in_variable = c == '{' || (in_variable && c != '}');
            matches!(c, '/' | '?' | '#') && !in_variable
        });
        let (authority, path) = rest.split_at(end.unwrap_or(rest.len()));
        Self { scheme, authority, origin: &text[..text.len() - path.len()], path }
    }

    /// Splits an absolute URL, or returns None if Go would not parse it.
    pub fn parse(text: &'a str) -> Option<Self> {
        let url = Self::split(text);
        let (host, port) = url.host_and_port()?;
        let (path, ..) = url.path_query_and_fragment();
        let fits_host = |c: char| !c.is_ascii() || c.is_ascii_alphanumeric() || "-_.~!$&'()*+,;=:[]<>\"".contains(c);
        let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
        let is_valid = !url.scheme?.contains(['?', '#'])
            && host.replace("%25", "").chars().all(fits_host)
            && port.bytes().all(|b| b.is_ascii_digit())
            && path.split('%').skip(1).all(is_escape)
            && !text.contains(|c: char| c.is_ascii_control());
        is_valid.then_some(url)
    }

    /// Returns the authority without its user info.
    pub fn address(self) -> &'a str {
        self.authority.rsplit_once('@').map_or(self.authority, |(_, address)| address)
    }

    /// Returns the host in lower case, without brackets or a final dot.
    pub fn host(self) -> Option<String> {
        let (host, _) = self.host_and_port()?;
        Some(host.trim_end_matches('.').to_ascii_lowercase())
    }

    /// Says whether the URL has user info, a query or a fragment. As in Go, a bare `?` or `#` is none of those.
    pub fn has_extras(self) -> bool {
        let (_, query, fragment) = self.path_query_and_fragment();
        self.authority.contains('@') || !query.is_empty() || !fragment.is_empty()
    }

    fn host_and_port(self) -> Option<(&'a str, &'a str)> {
        let address = self.address();
        let Some(bracketed) = address.strip_prefix('[') else {
            return Some(address.rsplit_once(':').unwrap_or((address, "")));
        };
        match bracketed.rsplit_once(']')? {
            (host, "") => Some((host, "")),
            (host, rest) => Some((host, rest.strip_prefix(':')?)),
        }
    }

    fn path_query_and_fragment(self) -> (&'a str, &'a str, &'a str) {
        let (rest, fragment) = self.path.split_once('#').unwrap_or((self.path, ""));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        (path, query, fragment)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_in_a_variable_starts_no_path() {
        let url = Url::split("https://${tenant.labels.a.io/host}:1/a?b");
        assert_eq!((url.origin, url.path), ("https://${tenant.labels.a.io/host}:1", "/a?b"));
        assert!(Url::parse(url.origin).is_none());
    }

    #[test]
    fn the_host_has_no_user_info_brackets_port_or_final_dot() {
        for (text, host) in [("https://u:p@A.example.:1/b", "a.example"), ("https://[::1]:1", "::1"), ("a://b?c", "b")]
        {
            assert_eq!(Url::parse(text).and_then(Url::host).as_deref(), Some(host));
        }
        for text in ["h/p", "https://h:a", "https://[::1", "https://h/%zz", "a?b://c", "https://h\n"] {
            assert!(Url::parse(text).is_none(), "{text}");
        }
    }
}
