//! Connections that come and go, and connections that stall.

use std::collections::VecDeque;
use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use tenon_client::{Client, Table, Url};
use tenon_protocol::Operation;
use tenon_protocol::frame::View;

use crate::RESP;
use crate::actor::{Actor, Stage, connect};
use crate::link::{Link, Way};
use crate::support::raw::{Raw, batch};

/// The oldest makes way for the next, after about 13 s. The server closes some before that.
const STALLED: usize = 16;

pub struct Visitors(Url);

impl Visitors {
    pub async fn new(admin: &Client) -> Result<Self> {
        let url = admin.create_tenant("visitors").await?;
        let client = connect(&url).await?;
        client.put("greeting", "hello").await?;
        client.put("bulk", vec![7; 256 << 10]).await?;
        Ok(Self(url))
    }
}

/// A connection that has signed in and sent `bytes`, and reads nothing more.
pub fn send_and_stall(url: &Url, bytes: &[u8]) -> Result<TcpStream> {
    let Raw(mut stream) = Raw::try_signed_in(url).context("cannot sign in")?;
    stream.write_all(bytes)?;
    Ok(stream)
}

impl Actor for Visitors {
    const EVENTS: &[&str] = &[
        "connections that come and go",
        "connections that never sign in",
        "connections that read no replies",
        "connections that stop inside a frame",
    ];

    type Link = VecDeque<TcpStream>;

    fn pause(&self) -> Duration {
        Duration::from_millis(100)
    }

    async fn verify(&mut self, _: &Stage<'_>) -> Result<Self::Link> {
        Ok(VecDeque::new())
    }

    async fn step(
        &mut self,
        held: &mut Self::Link,
        stage: &Stage<'_>,
        rng: &mut Rng,
    ) -> Result<()> {
        let get = Operation::Get { table: Table::DEFAULT, key: b"bulk" };
        let gets = batch(View::ANY, &[get; 32]);
        let (stream, event) = match rng.u8(..32) {
            0 => (TcpStream::connect(&self.0.address)?, "connections that never sign in"),
            1 => (TcpStream::connect(RESP)?, "connections that never sign in"),
            2 => (send_and_stall(&self.0, &gets)?, "connections that read no replies"),
            3 => {
                let part = &gets[..rng.usize(1..gets.len())];
                (send_and_stall(&self.0, part)?, "connections that stop inside a frame")
            }
            _ => {
                let way = rng.choice([Way::Tcp, Way::Udp, Way::Door]).unwrap();
                let greeting = Link::open(&self.0, way).await?.get("greeting").await?;
                assert_eq!(greeting, Some(b"hello".into()), "through {way:?}");
                stage.count("connections that come and go");
                return Ok(());
            }
        };
        held.truncate(STALLED - 1);
        held.push_front(stream);
        stage.count(event);
        Ok(())
    }
}
