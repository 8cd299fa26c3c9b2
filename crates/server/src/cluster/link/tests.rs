//! Links between the two ends of a loopback socket.
