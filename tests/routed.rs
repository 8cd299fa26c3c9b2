//! The commands that route by themselves, against one server behind fronts that pose as a cluster's nodes.

mod support {
    #[expect(dead_code, reason = "other tests use the rest")]
    pub mod shell;
}

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use support::shell::Shell;
use tenon_protocol::control::{self, Command};
use tenon_protocol::frame::{self, HEADER_BYTES, Header, Kind, View};
use tenon_protocol::{Request, Route, Routes, Session, Slots, Url};

/// Gives a tenant's slots on the first node. The second has the rest.
type Placement = fn(&str) -> Slots;

struct Front {
    node: usize,
    addresses: [String; 2],
    place: Placement,
}

/// Starts two fronts, and returns `url` with the address of the first.
fn pose(url: Url, place: Placement) -> Url {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = listeners.each_ref().map(|it| it.local_addr().unwrap().to_string());
    for (node, listener) in listeners.into_iter().enumerate() {
        let front = Arc::new(Front { node, addresses: addresses.clone(), place });
        let server = url.address.clone();
        thread::spawn(move || {
            for client in listener.incoming() {
                let (front, server) = (front.clone(), TcpStream::connect(&server).unwrap());
                thread::spawn(move || front.relay(&client.unwrap(), &server));
            }
        });
    }
    Url { address: addresses[0].clone(), ..url }
}

fn read_frame(mut stream: &TcpStream) -> io::Result<(Header, Vec<u8>)> {
    let mut bytes = vec![0; HEADER_BYTES];
    stream.read_exact(&mut bytes)?;
    let header = Header::decode(&bytes, usize::MAX).unwrap().unwrap();
    bytes.resize(header.frame_bytes(), 0);
    stream.read_exact(&mut bytes[HEADER_BYTES..]).map(|()| (header, bytes))
}

impl Front {
    fn routes(&self, tenant: &str) -> Routes {
        let first = (self.place)(tenant);
        let is_spread = !first.is_empty() && !first.is_all();
        let slots = [first.clone(), &Slots::all() - &first];
        let nodes = self.addresses.iter().cloned().zip(slots);
        let nodes = nodes.map(|(address, slots)| Route { address, slots, ..Route::default() });
        Routes { cluster: "posed".into(), revision: 1, is_spread, nodes: nodes.collect() }
    }

    /// Answers ShowRoutes, passes all else on, and hangs up on a request that is not for this node.
    fn relay(&self, client: &TcpStream, mut server: &TcpStream) {
        [client, server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
        let (to_client, mut sessions) = (Mutex::new(client), Vec::<(Session, Routes)>::new());
        thread::scope(|scope| {
            let (from_server, to_client) = (server, &to_client);
            scope.spawn(move || {
                while let Ok((_, bytes)) = read_frame(from_server) {
                    _ = to_client.lock().unwrap().write_all(&bytes);
                }
            });
            'frames: while let Ok((header, bytes)) = read_frame(client) {
                let routes = |session| &sessions.iter().rfind(|it| it.0 == session).unwrap().1;
                let mut body = &bytes[HEADER_BYTES..];
                while header.kind != Kind::Control && !body.is_empty() {
                    let Request { session, operation, .. } = Request::decode(&mut body).unwrap();
                    let owned = &routes(session).nodes[self.node].slots;
                    if !owned.is_all() && !operation.slot().is_ok_and(|it| owned.contains(it)) {
                        break 'frames;
                    }
                }
                match control::Request::decode(body) {
                    Ok(control::Request { id, session, command: Command::ShowRoutes }) => {
                        let mut out = Vec::new();
                        let open = frame::begin(&mut out, Kind::Replies, View::ANY);
                        control::encode_answer(&mut out, id, routes(session));
                        open.finish(&mut out);
                        _ = to_client.lock().unwrap().write_all(&out);
                        continue;
                    }
                    Ok(control::Request {
                        session, command: Command::SignIn { name, .. }, ..
                    }) => {
                        sessions.push((session, self.routes(&name)));
                    }
                    _ => {}
                }
                server.write_all(&bytes).unwrap();
            }
            [client, server].iter().for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        });
    }
}

fn lines(keys: impl Iterator<Item = u32>, value: &str) -> String {
    keys.map(|key| format!("{{\"key\":\"{key}\",\"value\":\"{value}\"}}\n")).collect()
}

#[test]
fn an_import_into_a_spread_tenant_stores_the_last_line_of_each_key_whatever_its_rate() {
    let shell = Shell::serving();
    let url = pose(shell.url("default"), |_| "0-5000,9000-9999".parse().unwrap());
    shell.ok("tenant update default --rate 3000");
    shell.write("in.jsonl", lines(0..3000, "old") + &lines(0..5000, "new"));
    shell.ok(&format!("import in.jsonl --url {url}"));
    let records = shell.ok("scan --values");
    assert_eq!(records.lines().filter(|line| line.ends_with("\tnew")).count(), 5000);
}

#[test]
fn an_import_into_a_spread_tenant_that_is_refused_names_the_lines_that_are_in_doubt() {
    let shell = Shell::serving();
    let url = pose(shell.url("default"), |_| "0-5000".parse().unwrap());
    shell.ok("tenant update default --quota 2MiB");
    shell.write("in.jsonl", lines(0..4096, "") + &lines(4096..8192, &"x".repeat(1000)));
    let said = shell.fails(1, &format!("import in.jsonl --url {url}"));
    assert!(
        said.contains("any of lines") && said.contains("may have been, and no later"),
        "{said}"
    );
}

#[test]
fn a_benchmark_sends_each_tenants_requests_to_its_node() {
    let shell = Shell::serving();
    let by_number = |name: &str| if name.ends_with('1') { Slots::all() } else { Slots::default() };
    let url = pose(shell.url("admin"), by_number);
    for flags in ["", "--rate 2000", "--client"] {
        shell.ok(&format!(
            "bench --url {url} --quiet --tenants 3 --connections 1 --records 300 --warmup 0s \
             --duration 100ms --stall-timeout 2m {flags}"
        ));
    }
}
