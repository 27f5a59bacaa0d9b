use hotwait_common::socket::{AF_INET, AF_UNIX, Role, SocketState};

fn tcp(is_server: bool, [sent, received]: [u32; 2], jiffies: [u32; 2]) -> SocketState {
    let [last_sent, last_received] = jiffies;
    SocketState {
        family: AF_INET,
        kind: 1,
        state: 1,
        is_server: is_server.into(),
        sent,
        received,
        last_sent,
        last_received,
        ..SocketState::default()
    }
}

#[test]
fn whoever_spoke_last_awaits_an_answer() {
    assert_eq!(tcp(false, [3, 2], [900, 500]).role(), Role::Asking);
    assert_eq!(tcp(false, [1, 0], [500, 500]).role(), Role::Asking);
    assert_eq!(tcp(false, [3, 2], [5, u32::MAX - 5]).role(), Role::Asking);
    assert_eq!(tcp(false, [3, 3], [500, 900]).role(), Role::Connected);
    assert_eq!(tcp(true, [2, 3], [500, 900]).role(), Role::Owing);
    assert_eq!(tcp(true, [3, 3], [900, 500]).role(), Role::Accepted);
}

#[test]
fn an_acknowledgement_or_a_stream_asks_for_nothing() {
    assert_eq!(tcp(false, [3, 2], [501, 500]).role(), Role::Connected);
    assert_eq!(tcp(false, [200, 0], [900, 100]).role(), Role::Connected);
    assert_eq!(tcp(true, [0, 200], [100, 900]).role(), Role::Accepted);
}

#[test]
fn a_request_that_has_just_come_was_not_owed_during_the_wait() {
    let socket = SocketState { queued: 1, ..tcp(true, [2, 3], [500, 900]) };
    assert_eq!(socket.role(), Role::Accepted);
}

#[test]
fn a_pair_of_sockets_has_no_sides() {
    let unix = SocketState { family: AF_UNIX, ..tcp(false, [0, 0], [0, 0]) };
    assert_eq!(unix.role(), Role::Other);
    assert_eq!(SocketState { has_named_peer: 1, ..unix }.role(), Role::Connected);
    assert_eq!(SocketState { is_server: 1, ..unix }.role(), Role::Accepted);
}

#[test]
fn a_datagram_socket_serves_if_it_is_bound_and_not_connected() {
    let udp = SocketState { kind: 2, state: 7, ..tcp(true, [0, 0], [0, 0]) };
    assert_eq!(udp.role(), Role::Listening);
    assert_eq!(SocketState { state: 1, ..udp }.role(), Role::Connected);
    assert_eq!(SocketState { is_server: 0, ..udp }.role(), Role::Connected);
}
