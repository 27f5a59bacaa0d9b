//! Listening on TCP.

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;

const BACKLOG: i32 = 128;

/// `[::]` means every address of either family, whatever `net.ipv6.bindv6only` says, and also on a
/// kernel without IPv6. So one setting suits every host.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let (socket, address) = socket_for(address)?;
    // Otherwise the connections that a previous run has closed keep the port for a minute.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

/// With the address to bind it to.
fn socket_for(address: SocketAddr) -> io::Result<(OwnedFd, SocketAddr)> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let is_everywhere = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None) {
        Err(Errno::AFNOSUPPORT) if is_everywhere => {
            return socket_for((Ipv4Addr::UNSPECIFIED, address.port()).into());
        }
        socket => socket?,
    };
    if is_everywhere {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    Ok((socket, address))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::with_failing_call;
    use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

    #[test]
    fn without_ipv6_only_the_wildcard_falls_back_to_ipv4() {
        let (width, family) = (SeccompCmpArgLen::Dword, libc::AF_INET6 as u64);
        let is_ipv6 = SeccompCondition::new(0, width, SeccompCmpOp::Eq, family).unwrap();
        let rules = vec![SeccompRule::new(vec![is_ipv6]).unwrap()];
        let chosen = with_failing_call(libc::SYS_socket, rules, Errno::AFNOSUPPORT, || {
            ["[::]:9464", "[::1]:9464", "127.0.0.1:9464"]
                .map(|it| Some(socket_for(it.parse().unwrap()).ok()?.1.to_string()))
        });
        assert_eq!(chosen, [Some("0.0.0.0:9464".into()), None, Some("127.0.0.1:9464".into())]);
    }
}
