//! Moves a connection's frames over its stream: the handshake, and then both directions at once.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::auth::Credentials;
use amq_protocol::frame::{AMQPFrame, ProtocolVersion, frame_len, parse_frame};
use futures_util::io::{ReadHalf, WriteHalf};
use futures_util::{AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt};
use lapin::ErrorKind;
use lapin::protocol::AMQPClass;
use lapin::protocol::connection::{AMQPMethod, Open, Start, StartOk, TuneOk};
use lapin::types::{AMQPValue, FieldTable};
use lapin::uri::AMQPUri;
use tokio::time::timeout;
use tokio_util::bytes::BytesMut;
use tokio_util::codec::{Decoder, FramedRead};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt};

use super::protocol::{Shared, refusal, unexpected};
use crate::broker::connection::Stream;
use crate::broker::encode::{short, write_frame};

/// RabbitMQ's default, and more than any message's headers may take.
const FRAME_MAX: u32 = 128 << 10;
/// The broker may add headers to a message that it returns.
const MAX_INCOMING_FRAME: u64 = 2 * FRAME_MAX as u64;

type Incoming = FramedRead<Compat<ReadHalf<Stream>>, FrameDecoder>;

pub struct Transport {
    outgoing: WriteHalf<Stream>,
    incoming: Incoming,
    pub limits: TuneOk,
    /// What the broker calls itself.
    pub product: String,
}

impl Transport {
    pub async fn shake_hands(stream: Stream, uri: AMQPUri) -> lapin::Result<Self> {
        let (reader, outgoing) = stream.split();
        let incoming = FramedRead::new(reader.compat(), FrameDecoder);
        let mut it = Self { outgoing, incoming, limits: TuneOk::default(), product: String::new() };
        it.send(AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1())).await?;
        loop {
            let method = match next_frame(&mut it.incoming).await? {
                AMQPFrame::Method(0, AMQPClass::Connection(method)) => method,
                AMQPFrame::Heartbeat => continue,
                _ => return Err(unexpected()),
            };
            let answers = match method {
                AMQPMethod::Start(start) => {
                    let product = start.server_properties.inner().get("product");
                    it.product = product
                        .and_then(AMQPValue::as_long_string)
                        .map(ToString::to_string)
                        .unwrap_or_default();
                    vec![AMQPMethod::StartOk(introduction(&uri, &start)?)]
                }
                AMQPMethod::Tune(offer) => {
                    it.limits = offer.negotiate(&TuneOk {
                        channel_max: u16::MAX,
                        frame_max: FRAME_MAX,
                        heartbeat: uri.query.heartbeat.unwrap_or_default(),
                    });
                    let too_long = || io::Error::other("the vhost is longer than AMQP's 255 bytes");
                    let virtual_host = short(uri.vhost.clone()).ok_or_else(too_long)?;
                    vec![
                        AMQPMethod::TuneOk(it.limits.clone()),
                        AMQPMethod::Open(Open { virtual_host }),
                    ]
                }
                AMQPMethod::OpenOk(_) if it.limits.frame_max >= 4096 => return Ok(it),
                AMQPMethod::Close(close) => {
                    return Err(refusal(close.reply_code, close.reply_text));
                }
                _ => return Err(unexpected()),
            };
            for answer in answers {
                it.send(AMQPFrame::Method(0, AMQPClass::Connection(answer))).await?;
            }
        }
    }

    async fn send(&mut self, frame: AMQPFrame) -> io::Result<()> {
        let mut bytes = Vec::new();
        write_frame(&mut bytes, &frame)?;
        self.outgoing.write_all(&bytes).await?;
        self.outgoing.flush().await
    }

    /// Runs until the connection ends, and tells the protocol why it did.
    pub async fn run(self, protocol: Arc<Shared>) {
        let heartbeat = Duration::from_secs(self.limits.heartbeat.into());
        let Err(error) = tokio::select! {
            // The broker may have said why a write fails.
            biased;
            ended = read(self.incoming, &protocol, heartbeat * 2) => ended,
            ended = write(self.outgoing, &protocol, heartbeat / 2) => ended,
        };
        protocol.lock().end(error);
    }
}

fn introduction(uri: &AMQPUri, start: &Start) -> io::Result<StartOk> {
    let mechanism = uri.query.auth_mechanism.unwrap_or_default();
    let offered = start.mechanisms.to_string();
    // The broker would close the connection without a word.
    if !offered.split(' ').any(|name| name == mechanism.name()) {
        let cause = format!("it offers the logins {offered:?}, and not {}", mechanism.name());
        return Err(io::Error::new(io::ErrorKind::Unsupported, cause));
    }
    let mut capabilities = FieldTable::default();
    for name in
        ["publisher_confirms", "basic.nack", "connection.blocked", "authentication_failure_close"]
    {
        capabilities.insert(name.into(), true.into());
    }
    let mut client_properties = FieldTable::default();
    client_properties.insert("capabilities".into(), AMQPValue::FieldTable(capabilities));
    for (name, text) in [
        ("connection_name", env!("CARGO_PKG_NAME")),
        ("product", env!("CARGO_PKG_NAME")),
        ("version", env!("CARGO_PKG_VERSION")),
    ] {
        client_properties.insert(name.into(), AMQPValue::LongString(text.into()));
    }
    Ok(StartOk {
        client_properties,
        mechanism: mechanism.name().into(),
        response: Credentials::from(uri.authority.userinfo.clone()).sasl_auth_string(mechanism),
        locale: "en_US".into(),
    })
}

async fn read(
    mut incoming: Incoming,
    protocol: &Shared,
    patience: Duration,
) -> lapin::Result<Infallible> {
    loop {
        let buffered = incoming.read_buffer().len();
        match timeout(patience, next_frame(&mut incoming)).await {
            Ok(frame) => protocol.lock().receive(frame?)?,
            // A large frame on a slow link: any byte shows that the broker is alive.
            Err(_) if incoming.read_buffer().len() > buffered => {}
            Err(_) => return Err(ErrorKind::MissingHeartbeatError.into()),
        }
    }
}

async fn write(
    mut stream: impl AsyncWrite + Unpin,
    protocol: &Shared,
    pulse: Duration,
) -> lapin::Result<Infallible> {
    let has_output = protocol.lock().has_output.clone();
    loop {
        let output = protocol.lock().take_output();
        if let Some(bytes) = output {
            stream.write_all(&bytes).await?;
            continue;
        }
        stream.flush().await?;
        if timeout(pulse, has_output.notified()).await.is_err() {
            protocol.lock().beat();
        }
    }
}

async fn next_frame(incoming: &mut Incoming) -> lapin::Result<AMQPFrame> {
    let closed = || io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed");
    incoming.next().await.ok_or_else(closed)?
}

struct FrameDecoder;

impl Decoder for FrameDecoder {
    type Item = AMQPFrame;
    type Error = lapin::Error;

    fn decode(&mut self, bytes: &mut BytesMut) -> lapin::Result<Option<AMQPFrame>> {
        match frame_len(&bytes[..]) {
            Ok(length) if length > MAX_INCOMING_FRAME => Err(unexpected()),
            Ok(length) if length <= bytes.len() as u64 => {
                let whole = bytes.split_to(length as usize);
                let (_, frame) = parse_frame(&whole[..]).map_err(ErrorKind::ParsingError)?;
                Ok(Some(frame))
            }
            _ => Ok(None),
        }
    }

    /// Half a frame at the end only means that the connection closed.
    fn decode_eof(&mut self, bytes: &mut BytesMut) -> lapin::Result<Option<AMQPFrame>> {
        self.decode(bytes)
    }
}
