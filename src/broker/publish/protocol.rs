//! AMQP for a connection that only publishes: its channels, the bytes to send, and what each frame means.
//! It does no I/O.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use amq_protocol::frame::AMQPFrame;
use lapin::ErrorKind;
use lapin::protocol::{AMQPClass, AMQPError, basic, channel, confirm, connection};
use lapin::types::ShortString;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, watch};

use crate::broker::encode::{FRAME_OVERHEAD, write_body, write_envelope, write_frame};
use crate::domain::message::{ID_HEADER, Message};
use crate::sync::locked;

/// Output is kept in pieces of about this size, so that memory is freed as it leaves.
const PIECE_BYTES: usize = 64 << 10;
const SUCCESS: u16 = 200;
/// RabbitMQ names no method when it refuses a channel, so only these words tell that refusal from others.
const CHANNEL_LIMIT: &str = "number of channels opened";

/// What happens on a channel, in the broker's order. A message is returned before it is confirmed.
#[derive(Debug)]
pub enum Event {
    Opened,
    Returned {
        row_id: i64,
        reply: Arc<str>,
    },
    Confirmed(Confirm),
    /// The last one.
    Closed(lapin::Error),
}

/// A channel numbers its publishes from 1.
#[derive(Clone, Copy, Debug)]
pub struct Confirm {
    pub tag: u64,
    /// It also answers every earlier publish that had no answer yet.
    pub multiple: bool,
    pub is_ack: bool,
}

#[derive(Clone)]
pub enum Status {
    Up,
    /// With the broker's alarm.
    Blocked(String),
    Ended(lapin::Error),
}

pub struct Protocol {
    output: VecDeque<Vec<u8>>,
    pub has_output: Arc<Notify>,
    pub status: watch::Sender<Status>,
    channels: HashMap<u16, Slot>,
    last_channel: u16,
    limits: connection::TuneOk,
    /// The channels that the broker has opened, and not yet closed.
    opened: HashSet<u16>,
    /// How many those were, if the broker has ended the connection rather than open another.
    pub channels_at_refusal: Option<usize>,
}

/// A channel's id is taken until both its owner and the broker are done with it.
enum Slot {
    Open { events: UnboundedSender<Event>, returning: Option<Arc<str>> },
    ClosedByBroker,
    ClosedByOwner,
}

pub struct Shared(Mutex<Protocol>);

impl Shared {
    pub fn new(limits: connection::TuneOk) -> Self {
        Self(Mutex::new(Protocol {
            output: VecDeque::new(),
            has_output: Arc::default(),
            status: watch::Sender::new(Status::Up),
            channels: HashMap::new(),
            last_channel: 0,
            opened: HashSet::new(),
            channels_at_refusal: None,
            limits,
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Protocol> {
        locked(&self.0)
    }
}

impl Protocol {
    /// Its first event says whether it opened, in confirm mode.
    pub fn open_channel(&mut self) -> lapin::Result<(u16, UnboundedReceiver<Event>)> {
        if let Status::Ended(error) = &*self.status.borrow() {
            return Err(error.clone());
        }
        let mut ids = (self.last_channel..self.limits.channel_max).chain(0..self.last_channel);
        let free = ids.find(|id| !self.channels.contains_key(&(id + 1)));
        let id = free.ok_or(ErrorKind::ChannelsLimitReached)? + 1;
        let (events, receiver) = unbounded_channel();
        self.channels.insert(id, Slot::Open { events, returning: None });
        self.last_channel = id;
        self.send(id, AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})));
        Ok((id, receiver))
    }

    pub fn close_channel(&mut self, id: u16) {
        if let Some(Slot::Open { .. }) = self.channels.remove(&id) {
            self.channels.insert(id, Slot::ClosedByOwner);
            let close = channel::Close { reply_code: SUCCESS, ..Default::default() };
            self.send(id, AMQPClass::Channel(channel::AMQPMethod::Close(close)));
        }
    }

    /// Fails with the reason why this message cannot be sent. On a channel that has closed it does
    /// nothing, since the last event covers every message that has no confirm.
    pub fn publish(&mut self, id: u16, mut message: Message) -> Result<(), String> {
        let size = message.header_frame_size;
        let frame_max = self.limits.frame_max as usize;
        if size > frame_max {
            return Err(format!(
                "headers and properties take {size} bytes; the broker's frame_max is {frame_max}"
            ));
        }
        if matches!(self.channels.get(&id), Some(Slot::Open { .. })) {
            write_envelope(self.last_piece(), id, &mut message)
                .ok_or("a name is longer than AMQP allows")?;
            for part in message.body.chunks(frame_max - FRAME_OVERHEAD) {
                write_body(self.last_piece(), id, part);
            }
        }
        Ok(())
    }

    pub fn beat(&mut self) {
        if self.output.is_empty() {
            self.send_frame(&AMQPFrame::Heartbeat);
        }
    }

    pub fn close(&mut self) {
        let close = connection::Close { reply_code: SUCCESS, ..Default::default() };
        self.send(0, AMQPClass::Connection(connection::AMQPMethod::Close(close)));
    }

    /// A blocked connection keeps its output, which is then no repeat if the connection is given up.
    pub fn take_output(&mut self) -> Option<Vec<u8>> {
        matches!(*self.status.borrow(), Status::Up).then(|| self.output.pop_front())?
    }

    /// An error ends the connection.
    pub fn receive(&mut self, frame: AMQPFrame) -> lapin::Result<()> {
        match frame {
            AMQPFrame::Heartbeat | AMQPFrame::Body(..) => {}
            AMQPFrame::Method(0, AMQPClass::Connection(method)) => match method {
                connection::AMQPMethod::Blocked(it) => {
                    self.status.send_replace(Status::Blocked(it.reason.to_string()));
                }
                connection::AMQPMethod::Unblocked(_) => {
                    self.status.send_replace(Status::Up);
                    self.has_output.notify_one();
                }
                connection::AMQPMethod::Close(it) => {
                    if it.reply_text.as_str().contains(CHANNEL_LIMIT) {
                        self.channels_at_refusal = Some(self.opened.len());
                    }
                    return Err(refusal(it.reply_code, it.reply_text));
                }
                connection::AMQPMethod::CloseOk(_) => {
                    return Err(io::Error::from(io::ErrorKind::NotConnected).into());
                }
                _ => return Err(unexpected()),
            },
            AMQPFrame::Method(id, method) => self.receive_on(id, method)?,
            AMQPFrame::Header(id, header) => {
                if let Some(Slot::Open { returning, .. }) = self.channels.get_mut(&id) {
                    let headers = header.properties.headers().as_ref();
                    let row_id = headers
                        .and_then(|it| it.inner().get(ID_HEADER)?.as_long_long_int())
                        .ok_or_else(|| io::Error::other("a returned message lacks its row id"))?;
                    let reply = returning.take().ok_or_else(unexpected)?;
                    self.tell(id, Event::Returned { row_id, reply });
                }
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    fn receive_on(&mut self, id: u16, method: AMQPClass) -> lapin::Result<()> {
        use AMQPClass::{Basic, Channel};
        let confirmed = |tag, multiple, is_ack| Event::Confirmed(Confirm { tag, multiple, is_ack });
        match &method {
            Channel(channel::AMQPMethod::OpenOk(_)) => _ = self.opened.insert(id),
            Channel(channel::AMQPMethod::Close(_) | channel::AMQPMethod::CloseOk(_)) => {
                self.opened.remove(&id);
            }
            _ => {}
        }
        match (method, self.channels.get_mut(&id).ok_or_else(unexpected)?) {
            (Channel(channel::AMQPMethod::Close(it)), slot) => {
                // If both sides close at once, each still answers the other.
                if let Slot::Open { .. } = slot {
                    self.tell(id, Event::Closed(refusal(it.reply_code, it.reply_text)));
                    self.channels.insert(id, Slot::ClosedByBroker);
                }
                self.send(id, Channel(channel::AMQPMethod::CloseOk(channel::CloseOk {})));
            }
            (Channel(channel::AMQPMethod::CloseOk(_)), Slot::ClosedByOwner) => {
                self.channels.remove(&id);
            }
            (_, Slot::ClosedByOwner | Slot::ClosedByBroker) => {}
            (Channel(channel::AMQPMethod::OpenOk(_)), _) => {
                let select = confirm::AMQPMethod::Select(confirm::Select { nowait: false });
                self.send(id, AMQPClass::Confirm(select));
            }
            (AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(_)), _) => {
                self.tell(id, Event::Opened)
            }
            (Basic(basic::AMQPMethod::Return(it)), Slot::Open { returning, .. }) => {
                *returning = Some(format!("{} {}", it.reply_code, it.reply_text).into())
            }
            // A return that has not said whose it is could be this message's.
            (_, Slot::Open { returning: Some(_), .. }) => return Err(unexpected()),
            (Basic(basic::AMQPMethod::Ack(it)), _) => {
                self.tell(id, confirmed(it.delivery_tag, it.multiple, true))
            }
            (Basic(basic::AMQPMethod::Nack(it)), _) => {
                self.tell(id, confirmed(it.delivery_tag, it.multiple, false))
            }
            _ => return Err(unexpected()),
        }
        Ok(())
    }

    pub fn end(&mut self, error: lapin::Error) {
        self.channels.keys().for_each(|id| self.tell(*id, Event::Closed(error.clone())));
        self.channels.clear();
        self.output.clear();
        self.status.send_replace(Status::Ended(error));
    }

    fn tell(&self, id: u16, event: Event) {
        if let Some(Slot::Open { events, .. }) = self.channels.get(&id) {
            // An owner stops listening only as it closes the channel.
            let _ = events.send(event);
        }
    }

    fn send(&mut self, id: u16, method: AMQPClass) {
        self.send_frame(&AMQPFrame::Method(id, method));
    }

    fn send_frame(&mut self, frame: &AMQPFrame) {
        write_frame(self.last_piece(), frame).expect("these frames hold nobody's text");
    }

    fn last_piece(&mut self) -> &mut Vec<u8> {
        if self.output.back().is_none_or(|piece| piece.len() >= PIECE_BYTES) {
            self.output.push_back(Vec::new());
            self.has_output.notify_one();
        }
        self.output.back_mut().expect("there is one by now")
    }
}

/// The broker's reason for closing something.
pub fn refusal(code: u16, text: ShortString) -> lapin::Error {
    match AMQPError::from_id(code, text.clone()) {
        Some(error) => ErrorKind::ProtocolError(error).into(),
        None => io::Error::other(format!("{code} {text}")).into(),
    }
}

pub fn unexpected() -> lapin::Error {
    io::Error::other("the answer is not what AMQP 0-9-1 allows").into()
}

#[cfg(test)]
#[path = "../../../tests/broker/protocol.rs"]
mod tests;
