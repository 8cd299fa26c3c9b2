//! What nodes ask each other. Any of it may come late, or twice.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_store::engine::{Object, SegmentNumber, Span, Want, Waybill};

use crate::error::{Error, Result};
use crate::{Message, Move, Node, Priority, StoreId};

/// A slower transfer than this counts as a failure.
const SLOWEST_BYTES_PER_SECOND: u32 = 4 << 20;

/// Names one stretch of an exchange, so that a message of an earlier one is known as such.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session(pub u64);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Asks a source to stop serving what has moved, as the map at `revision` says.
    Open {
        source: StoreId,
        order: Move,
        revision: u64,
    },
    Pull(Session, Pull),
    /// Asks a backup what it has of a store, and ends the last session.
    Greet {
        primary: StoreId,
        revision: u64,
    },
    /// The parcels of a session count from 1.
    Deliver {
        primary: StoreId,
        session: Session,
        count: u64,
        waybill: Waybill,
    },
    /// Asks which of these objects of the shared tier a store needs.
    Lists {
        store: StoreId,
        objects: Vec<Object>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Pull {
    Keys(Vec<Want>),
    ColdSegments,
    Segment(SegmentNumber),
    Span { span: Span, unlent: Option<BTreeSet<SegmentNumber>> },
}

/// An answer, and the bytes that go with it.
pub fn reply(answer: impl Serialize, body: Vec<u8>) -> Message {
    Message { head: encode(&Ok::<_, String>(answer)), body }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a message has known lengths")
}

fn decode<T: DeserializeOwned>(head: &[u8]) -> Result<T> {
    postcard::from_bytes(head)
        .map_err(|cause| Error::Peer(format!("a message between nodes is malformed ({cause})")))
}

impl Node {
    /// Answers what another node has [sent](crate::World::call). It may wait for a disk.
    pub async fn answer(&self, Message { head, body }: Message) -> Message {
        let answer = async {
            match decode(&head)? {
                Request::Open { source, order, revision } => {
                    self.open_departure(source, order, revision).await
                }
                Request::Pull(session, pull) => self.departures.answer(session, pull),
                Request::Greet { primary, revision } => self.greet_primary(primary, revision).await,
                Request::Deliver { primary, session, count, waybill } => {
                    self.take_parcel(primary, (session, count), waybill, &body)
                }
                Request::Lists { store, objects } => self.say_listed(store, objects).await,
            }
        };
        let refusal = |error: Error| Message {
            head: encode(&Err::<(), _>(error.to_string())),
            body: Vec::new(),
        };
        answer.await.unwrap_or_else(refusal)
    }

    /// Asks the node that answers for `store` now.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        (store, priority): (StoreId, Priority),
        (request, body): (Request, Vec<u8>),
        timeout: Duration,
    ) -> Result<(T, Vec<u8>)> {
        let map = self.latest.get();
        let card = &map
            .keeper_of(store)
            .ok_or_else(|| Error::peer("the node that has the store is gone"))?
            .card;
        let failed =
            |cause: &dyn std::fmt::Display| Error::Peer(format!("node {:?}: {cause}", card.name));
        let message = Message { head: encode(&request), body };
        let bytes = (message.head.len() + message.body.len()) as u64;
        let timeout = timeout + Duration::from_secs(bytes) / SLOWEST_BYTES_PER_SECOND;
        let answer = self.world.call(&card.peer_address, priority, message, timeout).await;
        let Message { head, body } = answer.map_err(|cause| failed(&cause))?;
        decode::<Result<T, String>>(&head)?
            .map(|answer| (answer, body))
            .map_err(|cause| failed(&cause))
    }
}
