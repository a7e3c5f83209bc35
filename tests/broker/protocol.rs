use amq_protocol::frame::{AMQPContentHeader, parse_frame};
use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use super::*;
use crate::domain::message::attributes::Properties;
use crate::domain::message::{Destination, KEY_HEADER};

const FRAME_MAX: usize = 4096;

fn with_channels(channel_max: u16) -> Shared {
    Shared::new(connection::TuneOk { channel_max, frame_max: FRAME_MAX as u32, heartbeat: 5 })
}

fn sent(protocol: &mut Protocol) -> Vec<AMQPFrame> {
    let bytes = Vec::from_iter(std::iter::from_fn(|| protocol.take_output()).flatten());
    let mut rest = &bytes[..];
    let mut frames = Vec::new();
    while !rest.is_empty() {
        let (after, frame) = parse_frame(rest).unwrap();
        assert!(rest.len() - after.len() <= FRAME_MAX);
        frames.push(frame);
        rest = after;
    }
    frames
}

fn on_channel(id: u16, method: channel::AMQPMethod) -> AMQPFrame {
    AMQPFrame::Method(id, AMQPClass::Channel(method))
}

fn not_found(id: u16) -> AMQPFrame {
    let close = channel::Close { reply_code: 404, ..Default::default() };
    on_channel(id, channel::AMQPMethod::Close(close))
}

fn close_ok(id: u16) -> AMQPFrame {
    on_channel(id, channel::AMQPMethod::CloseOk(channel::CloseOk {}))
}

#[test]
fn the_library_reads_a_message_as_it_was_meant() {
    let shared = with_channels(1);
    let protocol = &mut shared.lock();
    let (id, _events) = protocol.open_channel().unwrap();
    sent(protocol);
    let properties = json!({
        "content_type": "a", "content_encoding": "b", "correlation_id": "c", "reply_to": "d",
        "type": "e", "app_id": "f", "expiration": "7", "priority": 3,
    });
    let mut message = Message {
        row_id: -9,
        destination: Arc::new(Destination {
            exchange: "ex".into(), routing_key: "ключ".into()
        }),
        message_id: "m".into(),
        inserted_at: chrono::DateTime::from_timestamp(1_800_000_000, 0).unwrap(),
        ordering_key: Some("k".into()),
        headers: json!({ "z": true }).as_object().unwrap().clone(),
        properties: Properties::from_json(properties.as_object().unwrap()).unwrap(),
        ..Message::default()
    };
    let mut headers = FieldTable::default();
    headers.insert("z".into(), true.into());
    headers.insert(ID_HEADER.into(), AMQPValue::LongLongInt(-9));
    headers.insert(KEY_HEADER.into(), AMQPValue::LongString("k".into()));
    let properties = BasicProperties::default()
        .with_content_type("a".into())
        .with_content_encoding("b".into())
        .with_correlation_id("c".into())
        .with_reply_to("d".into())
        .with_type("e".into())
        .with_app_id("f".into())
        .with_expiration("7".into())
        .with_priority(3)
        .with_delivery_mode(2)
        .with_message_id("m".into())
        .with_timestamp(1_800_000_000)
        .with_headers(headers);
    let publish = basic::AMQPMethod::Publish(basic::Publish {
        exchange: "ex".into(),
        routing_key: "ключ".into(),
        mandatory: true,
        immediate: false,
    });
    let room = FRAME_MAX - FRAME_OVERHEAD;
    for size in [0, 1, room, room + 1, 3 * PIECE_BYTES] {
        message.body = (0..size).map(|n| n as u8).collect();
        protocol.publish(id, message.clone()).unwrap();
        let properties = properties.clone();
        let header = AMQPContentHeader { class_id: 60, body_size: size as u64, properties };
        let mut expected = vec![
            AMQPFrame::Method(id, AMQPClass::Basic(publish.clone())),
            AMQPFrame::Header(id, header),
        ];
        expected.extend(message.body.chunks(room).map(|it| AMQPFrame::Body(id, it.to_vec())));
        assert!(sent(protocol) == expected, "a body of {size} bytes");
    }

    message.message_id = "m".repeat(256);
    assert!(protocol.publish(id, message).is_err());
    assert_eq!(sent(protocol), []);
}

#[test]
fn an_id_is_free_again_once_both_sides_are_done_whoever_closes_first() {
    let shared = with_channels(1);
    let protocol = &mut shared.lock();

    let (id, mut events) = protocol.open_channel().unwrap();
    sent(protocol);
    protocol.receive(not_found(id)).unwrap();
    assert!(matches!(events.try_recv(), Ok(Event::Closed(_))));
    protocol.publish(id, Message::default()).unwrap();
    assert!(protocol.open_channel().is_err());
    protocol.close_channel(id);
    assert_eq!(sent(protocol), [close_ok(id)]);

    for is_at_once in [false, true] {
        protocol.open_channel().unwrap();
        protocol.close_channel(id);
        sent(protocol);
        if is_at_once {
            protocol.receive(not_found(id)).unwrap();
            assert_eq!(sent(protocol), [close_ok(id)]);
        }
        assert!(protocol.open_channel().is_err());
        protocol.receive(close_ok(id)).unwrap();
    }
    assert!(protocol.open_channel().is_ok());
}

#[test]
fn no_ack_is_believed_after_a_return_that_names_no_row() {
    let method = |method| AMQPFrame::Method(1, AMQPClass::Basic(method));
    let bare = AMQPContentHeader { class_id: 60, body_size: 0, properties: Default::default() };
    for next in [AMQPFrame::Header(1, bare), method(basic::AMQPMethod::Ack(Default::default()))] {
        let shared = with_channels(1);
        let protocol = &mut shared.lock();
        let (_, mut events) = protocol.open_channel().unwrap();
        protocol.receive(method(basic::AMQPMethod::Return(Default::default()))).unwrap();
        assert!(protocol.receive(next).is_err());
        assert!(events.try_recv().is_err());
    }
}

#[test]
fn an_alarm_holds_the_output_back_and_piles_up_no_heartbeats() {
    let shared = with_channels(1);
    let protocol = &mut shared.lock();
    let notice = |method| AMQPFrame::Method(0, AMQPClass::Connection(method));
    protocol.receive(notice(connection::AMQPMethod::Blocked(Default::default()))).unwrap();
    (0..3).for_each(|_| protocol.beat());
    assert_eq!(sent(protocol), []);
    protocol.receive(notice(connection::AMQPMethod::Unblocked(Default::default()))).unwrap();
    assert_eq!(sent(protocol), [AMQPFrame::Heartbeat]);
}
