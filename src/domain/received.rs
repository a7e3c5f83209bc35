//! A consumed message, in the shape of an inbox row.

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// UTF-8 without NUL, which every database can keep as text.
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Body<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text),
            _ => Self::Bytes(bytes),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Received<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub message_id: Option<&'a str>,
    pub ordering_key: Option<&'a str>,
    pub body: Body<'a>,
    /// JSON objects, or `None` if empty.
    pub headers: Option<String>,
    pub properties: Option<String>,
}
