//! A TCP port for `MASTER_PORT` that is free, and that no other worker on the machine gives out.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with};

/// Below PyTorch's default of 29500, and below the ports that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u16> = 10_000..29_000;
/// Tests often count up from their port.
const SPACING: u16 = 8;
const TRIES: usize = 200;

#[derive(Default)]
pub struct Port {
    /// With a socket whose name tells other workers that it is taken, until this process ends.
    claimed: Option<(u16, UnixDatagram)>,
}

impl Port {
    /// The same as last time, unless the last test has left that in TIME_WAIT or another program has it.
    pub fn free(&mut self) -> Option<u16> {
        let claim = |_| {
            let port = fastrand::u16(PORTS) / SPACING * SPACING;
            let name = SocketAddr::from_abstract_name(format!("rulegen-port-{port}")).ok()?;
            Some((port, UnixDatagram::bind_addr(&name).ok()?))
        };
        self.claimed = self
            .claimed
            .take()
            .into_iter()
            .chain((0..TRIES).filter_map(claim))
            .find(|(port, _)| is_free(*port));
        self.claimed.as_ref().map(|(port, _)| *port)
    }
}

/// Unlike `TcpListener`, this does not set SO_REUSEADDR, which a test may not set either.
fn is_free(port: u16) -> bool {
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    socket.and_then(|socket| bind(socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port))).is_ok()
}
